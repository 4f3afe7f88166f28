#include "fs/passthrough/host_nodes.h"

#include <sys/statvfs.h>
#include <sys/sysmacros.h>

namespace runcell::fs {
namespace {

// The first nodes of an export include what the guest mounts on, and it drops a mount whose node changes.
constexpr std::uint64_t lasting_nodes = 512;

HostIdentity identity_of(const Export* tree, const struct statx& status) {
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

Descriptor held_descriptor(Node& node) {
    if (node.parent->id == NodeId::root) return node.mount->tree->root;
    return node.is_open() ? node.open_files.front() : node.path.use();
}

std::shared_ptr<Mount> mount_at(const Fd& top, std::shared_ptr<Export> tree, bool cached) {
    const struct statfs usage = usage_of(top);
    return std::make_shared<Mount>(Mount{std::move(tree), backing_of(usage), cached,
                                         std::make_shared<InodeNumbers>(),
                                         usage.f_flags & (ST_NOSUID | ST_NODEV | ST_NOEXEC)});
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

void Node::refresh(const struct statx& status) {
    birth = birth_of(*mount, status);
}

HostNodes::HostNodes(DescriptorBudget& budget, std::size_t limit)
    : NodeTable(limit, 2 * limit), budget_(budget), lasting_(std::min(lasting_nodes, limit / 8)) {
    Node& root = get(NodeId::root);
    root.identity.inode = 1;
    root.mount = std::make_shared<Mount>(Mount{.numbers = std::make_shared<InodeNumbers>()});
}

Descriptor HostNodes::descriptor(Node& node) {
    if (node.sealed()) refuse(EROFS);
    std::vector<Node*> closed;
    Descriptor current;
    for (Node* step = &node; !(current = held_descriptor(*step)); step = step->parent) closed.push_back(step);
    for (; !closed.empty(); closed.pop_back()) current = reopen(*current, *closed.back());
    return current;
}

// ESTALE makes the guest look the path up afresh and try again.
Descriptor HostNodes::reopen(const Fd& folder, Node& node) {
    Descriptor file = budget_.open_path(folder, node.name.c_str());
    if (!file) refuse(ESTALE);
    const struct statx status = examine(*file);
    Identity found = identity_of(node.identity.tree, status);
    found.alias = node.identity.alias;
    if (found != node.identity || !looks_like(node, status)) refuse(ESTALE);
    // The numbers of mounts and devices are reused too.
    if (node.is_mount_root() && backing_of(*file) != node.mount->backing) refuse(ESTALE);
    node.path.fill(budget_, file);
    return file;
}

Node* HostNodes::recognize(const Identity& identity, const struct statx& status) {
    Node* node = find(identity);
    if (node == nullptr) return nullptr;
    // While a descriptor is held, its file's number cannot be reused.
    if (node->path.filled() || node->is_open()) node->refresh(status);
    if (looks_like(*node, status)) return node;
    disown(*node);
    return nullptr;
}

Node* HostNodes::recognize(const Node& folder, const Name& name, const struct statx& status) {
    Identity identity = identity_of(folder.identity.tree, status);
    if (Node* node = recognize(identity, status)) return node;
    identity.alias = alias_of(folder, name, status);
    return identity.alias == 0 ? nullptr : recognize(identity, status);
}

Node& HostNodes::remember(Node& folder, const Name& name, const struct statx& status) {
    if (Node* known = recognize(folder, name, status)) {
        seen_at(add_reference(*known), folder, name);
        return *known;
    }

    Identity identity = identity_of(folder.identity.tree, status);
    identity.alias = alias_of(folder, name, status);
    if (identity.mount == folder.identity.mount)
        return add_in(folder.mount, folder, name.text(), identity, status);

    Descriptor file = budget_.open_path(*descriptor(folder), name.c_str());
    if (!file || identity_of(identity.tree, examine(*file)) != identity) refuse(ESTALE);
    Node& node = add_in(mount_at(*file, folder.mount->tree, false), folder, name.text(), identity, status);
    if (node.sealed() || node.type != S_IFDIR) node.mount->numbers = folder.mount->numbers;
    if (!node.sealed()) node.path.fill(budget_, std::move(file));
    return node;
}

Node& HostNodes::remember_export(const std::shared_ptr<Export>& tree, const struct statx& status) {
    const Identity identity = identity_of(tree.get(), status);
    if (Node* known = find(identity)) return add_reference(*known);
    return add_in(mount_at(*tree->root, tree, tree->cached), get(NodeId::root), "", identity, status);
}

Node& HostNodes::add_in(std::shared_ptr<Mount> mount, Node& folder, const std::string& name,
                        const Identity& identity, const struct statx& status) {
    Node& node = add(folder, name, status.stx_mode & S_IFMT, identity);
    node.lasting = mount->tree->nodes_made++ < lasting_;
    node.mount = std::move(mount);
    node.refresh(status);
    return node;
}

// The top of an export stays where it is, wherever else the host shows it.
void HostNodes::seen_at(Node& node, Node& folder, const Name& name) {
    if (node.parent->id != NodeId::root) move(node, &folder, name.text());
}

}  // namespace runcell::fs
