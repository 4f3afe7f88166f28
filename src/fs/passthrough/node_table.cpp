#include "fs/passthrough/node_table.h"

#include <sys/sysmacros.h>

#include <algorithm>

#include "base/error.h"

namespace runcell::fs {
namespace {

// The first nodes of an export include what the guest mounts on, and it drops a mount whose node changes.
constexpr std::uint64_t lasting_nodes = 512;

Identity identity_of(const Export* tree, const struct statx& status) {
    return {tree, status.stx_mnt_id, makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino};
}

// Hard links in a lower layer of overlayfs share an inode number, yet a write through one name
// copies up that name alone. So each name gets a node.
std::size_t alias_of(const Node& folder, const Name& name, const struct statx& status) {
    const bool may_part = folder.mount->backing == Backing::overlay && !S_ISDIR(status.stx_mode) &&
                          status.stx_nlink > 1 && status.stx_mnt_id == folder.identity.mount;
    if (!may_part) return 0;
    return std::hash<std::string>()(std::to_string(static_cast<std::uint64_t>(folder.id)) + '/' +
                                    name.text());
}

// A copy-up changes the time of birth, but keeps the time when a symlink was written.
std::int64_t birth_of(const Mount& mount, const struct statx& status) {
    if (S_ISLNK(status.stx_mode)) return in_nanoseconds(status.stx_mtime);
    const bool reliable = mount.backing != Backing::overlay && (status.stx_mask & STATX_BTIME) != 0;
    return reliable ? in_nanoseconds(status.stx_btime) : 0;
}

bool looks_like(const Node& node, const struct statx& status) {
    return node.type == (status.stx_mode & S_IFMT) && node.birth == birth_of(*node.mount, status);
}

bool is_file(mode_t mode) {
    return S_ISREG(mode) || S_ISLNK(mode);
}

bool is_open(const Node& node) {
    return node.path.filled() || !node.open_files.empty();
}

}  // namespace

const Authority& Node::authority() const {
    const Export& tree = *mount->tree;
    for (const Node* step = this; !tree.shared_folders.empty() && step->parent->id != NodeId::root;
         step = step->parent) {
        if (!step->is_mount_root()) continue;
        const auto shared = tree.shared_folders.find({step->identity.device, step->identity.inode});
        if (shared != tree.shared_folders.end()) return shared->second;
    }
    return tree.authority;
}

std::size_t NodeTable::Hash::operator()(const Identity& identity) const noexcept {
    return identity.inode ^ identity.mount << 40 ^ identity.device << 24 ^ identity.alias;
}

NodeTable::NodeTable(DescriptorBudget& budget, std::size_t limit) : budget_(budget), limit_(limit) {
    Node& root = nodes_.try_emplace(NodeId::root, NodeId::root, budget).first->second;
    root.type = S_IFDIR;
    root.identity.inode = 1;
    root.references = 1;
    root.mount = std::make_shared<Mount>(Mount{.numbers = std::make_shared<InodeNumbers>()});
}

Node& NodeTable::get(NodeId id) {
    const auto found = nodes_.find(id);
    if (found == nodes_.end() || found->second.references == 0) refuse(ESTALE);
    found->second.last_use = ++clock_;
    return found->second;
}

Descriptor NodeTable::held_descriptor(Node& node) {
    if (node.parent->id == NodeId::root) return node.mount->tree->root;
    return node.open_files.empty() ? node.path.use() : node.open_files.front();
}

Descriptor NodeTable::descriptor(Node& node) {
    if (node.sealed()) refuse(EROFS);
    std::vector<Node*> closed;
    Descriptor current;
    for (Node* step = &node; !(current = held_descriptor(*step)); step = step->parent) closed.push_back(step);
    for (; !closed.empty(); closed.pop_back()) current = reopen(*current, *closed.back());
    return current;
}

// ESTALE makes the guest look the path up afresh and try again.
Descriptor NodeTable::reopen(const Fd& folder, Node& node) {
    Descriptor file = budget_.open_path(folder, node.name.c_str());
    if (!file) refuse(ESTALE);
    const struct statx status = examine(*file);
    Identity found = identity_of(node.identity.tree, status);
    found.alias = node.identity.alias;
    if (found != node.identity || !looks_like(node, status)) refuse(ESTALE);
    // The numbers of mounts and devices are reused too.
    if (node.is_mount_root() && backing_of(*file) != node.mount->backing) refuse(ESTALE);
    node.path.fill(file);
    return file;
}

Node* NodeTable::find(const Identity& identity, const struct statx& status) {
    const auto found = by_identity_.find(identity);
    if (found == by_identity_.end()) return nullptr;
    Node& node = *found->second;
    // While a file is open its number cannot be reused.
    if (is_open(node)) refresh(node, status);
    if (looks_like(node, status)) return &node;
    by_identity_.erase(found);
    return nullptr;
}

Node* NodeTable::find(const Node& folder, const Name& name, const struct statx& status) {
    Identity identity = identity_of(folder.identity.tree, status);
    if (Node* node = find(identity, status)) return node;
    identity.alias = alias_of(folder, name, status);
    return identity.alias == 0 ? nullptr : find(identity, status);
}

Node& NodeTable::remember(Node& folder, const Name& name, const struct statx& status) {
    if (Node* known = find(folder, name, status)) {
        ++known->references;
        known->last_use = ++clock_;
        move(known->id, folder, name);
        return *known;
    }

    Identity identity = identity_of(folder.identity.tree, status);
    identity.alias = alias_of(folder, name, status);
    std::shared_ptr<Mount> mount = folder.mount;
    Descriptor file;
    if (identity.mount != folder.identity.mount) {
        file = budget_.open_path(*descriptor(folder), name.c_str());
        if (!file || identity_of(identity.tree, examine(*file)) != identity) refuse(ESTALE);
        mount = std::make_shared<Mount>(
            Mount{mount->tree, backing_of(*file), false, mount->numbers, restrictions_of(*file)});
        if (mount->backing == Backing::sealed) {
            file.reset();
        } else if (S_ISDIR(status.stx_mode)) {
            mount->numbers = std::make_shared<InodeNumbers>();
        }
    }
    Node& node = add(folder, identity, std::move(mount), status);
    node.name = name.text();
    if (file) node.path.fill(std::move(file));
    return node;
}

Node& NodeTable::remember_export(const std::shared_ptr<Export>& tree, const struct statx& status) {
    const Identity identity = identity_of(tree.get(), status);
    if (const auto known = by_identity_.find(identity); known != by_identity_.end()) {
        ++known->second->references;
        return *known->second;
    }
    const Mount mount{tree, backing_of(*tree->root), tree->cached, std::make_shared<InodeNumbers>(),
                      restrictions_of(*tree->root)};
    return add(get(NodeId::root), identity, std::make_shared<Mount>(mount), status);
}

Node& NodeTable::add(Node& folder, const Identity& identity, std::shared_ptr<Mount> mount,
                     const struct statx& status) {
    const bool file = is_file(status.stx_mode);
    if (file ? files_ >= limit_ : nodes_.size() - files_ >= 2 * limit_) shed(file, folder);
    const NodeId id{++last_id_};
    Node& node = nodes_.try_emplace(id, id, budget_).first->second;
    node.identity = identity;
    node.type = status.stx_mode & S_IFMT;
    node.birth = birth_of(*mount, status);
    node.lasting = mount->tree->nodes_made++ < std::min(lasting_nodes, limit_ / 8);
    node.mount = std::move(mount);
    node.parent = &folder;
    node.references = 1;
    node.last_use = ++clock_;
    ++folder.children;
    if (file) ++files_;
    by_identity_[identity] = &node;
    return node;
}

void NodeTable::move(NodeId id, Node& folder, const Name& name) {
    const auto found = nodes_.find(id);
    if (found == nodes_.end()) return;
    Node& node = found->second;
    if (node.parent == &folder && node.name == name.text()) return;
    // The host may have turned the tree inside out since the folder was seen. Keep the record a tree.
    for (const Node* above = &folder; node.children > 0 && above != nullptr; above = above->parent) {
        if (above == &node) return;
    }
    if (&node == &folder || node.parent->id == NodeId::root) return;

    node.name = name.text();
    ++folder.children;
    Node& old_parent = *std::exchange(node.parent, &folder);
    --old_parent.children;
    drop_if_unused(old_parent);
}

void NodeTable::refresh(Node& node, const struct statx& status) {
    node.birth = birth_of(*node.mount, status);
}

void NodeTable::disown(Node& node) {
    const auto found = by_identity_.find(node.identity);
    if (found != by_identity_.end() && found->second == &node) by_identity_.erase(found);
}

void NodeTable::forget(NodeId id, std::uint64_t references) {
    const auto found = nodes_.find(id);
    if (found == nodes_.end() || id == NodeId::root) return;
    found->second.references -= std::min(references, found->second.references);
    drop_if_unused(found->second);
}

void NodeTable::drop_if_unused(Node& node) {
    for (Node* step = &node; step->references == 0 && step->children == 0 && step->open_files.empty();) {
        Node* parent = step->parent;
        disown(*step);
        if (is_file(step->type)) --files_;
        nodes_.erase(NodeId{step->id});
        --parent->children;
        step = parent;
    }
}

void NodeTable::drop_export(const Export& tree) {
    std::erase_if(by_identity_, [&](const auto& item) { return item.first.tree == &tree; });
    std::erase_if(nodes_, [&](const auto& item) { return item.second.identity.tree == &tree; });
    files_ = std::ranges::count_if(nodes_, [](const auto& item) { return is_file(item.second.type); });
}

// The guest need never forget a node, so a full table forgets for it: the idlest leaves go. A guest
// that comes back to one gets ESTALE and looks its path up again. That cannot help a working folder, a
// socket or a FIFO, so files never crowd those out.
void NodeTable::shed(bool files, const Node& keep) {
    std::vector<std::pair<std::uint64_t, NodeId>> idle;
    for (const auto& [id, node] : nodes_) {
        const bool needed =
            node.children > 0 || node.lasting || !node.open_files.empty() || node.is_mount_root();
        if (!needed && is_file(node.type) == files && &node != &keep) idle.emplace_back(node.last_use, id);
    }
    if (idle.empty()) refuse(ENFILE);
    std::sort(idle.begin(), idle.end());
    idle.resize(std::min(idle.size(), limit_ / 4 + 1));
    for (const auto& leaf : idle) forget(leaf.second, UINT64_MAX);
}

std::vector<Node*> NodeTable::parents_first() {
    std::unordered_map<const Node*, std::vector<Node*>> children;
    for (auto& [id, node] : nodes_) children[node.parent].push_back(&node);
    std::vector<Node*> ordered = children[&nodes_.at(NodeId::root)];
    for (std::size_t next = 0; next < ordered.size(); ++next) {
        const std::vector<Node*>& more = children[ordered[next]];
        ordered.insert(ordered.end(), more.begin(), more.end());
    }
    return ordered;
}

std::vector<NodeId> NodeTable::files_mounted_in(const Mount& mount) const {
    std::vector<NodeId> files;
    for (const auto& [id, node] : nodes_) {
        if (node.type != S_IFREG || node.sealed() || node.references == 0) continue;
        if (node.is_mount_root() && node.parent->mount.get() == &mount) files.push_back(id);
    }
    return files;
}

}  // namespace runcell::fs
