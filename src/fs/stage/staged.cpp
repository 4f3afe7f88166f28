#include "fs/stage/staged.h"

#include <sys/statfs.h>
#include <unistd.h>

#include <climits>

#include "base/error.h"
#include "base/path.h"
#include "fs/status.h"

namespace runcell::fs {
namespace {

constexpr Lifetime lifetime{950};  // What the user changes underneath shows within a second.

}  // namespace

Staged::Staged(StageFolders folders, std::size_t open_limit, std::size_t node_limit)
    : layers_(std::move(folders)), open_limit_(open_limit), node_limit_(node_limit) {
    reset();
}

void Staged::reset() {
    const Lock lock(mutex_);
    handles_.clear();
    nodes_.clear();
    listed_items_ = 0;
    nodes_[NodeId::root].references = 1;
}

Staged::Node& Staged::get(NodeId id) {
    const auto found = nodes_.find(id);
    if (found == nodes_.end()) refuse(ESTALE);
    return found->second;
}

std::string Staged::path_of(const Node& node) {
    std::string path;
    for (const Node* step = &node; step->id != NodeId::root; step = step->parent) {
        if (step->parent == nullptr) refuse(ENOENT);
        if (path.size() >= PATH_MAX) refuse(ENAMETOOLONG);
        path.insert(0, '/' + step->name);
    }
    return path.empty() ? "/" : path;
}

std::string Staged::path_in(NodeId folder, const Name& name) {
    const Node& node = get(folder);
    if (node.type != S_IFDIR) refuse(ENOTDIR);
    return (folder == NodeId::root ? "" : path_of(node)) + '/' + name.text();
}

Staged::Node* Staged::take_child(Node& folder, const std::string& name) {
    const auto entry = folder.children.extract(name);
    if (!entry) return nullptr;
    entry.mapped()->parent = nullptr;
    return entry.mapped();
}

void Staged::give_child(Node& folder, const std::string& name, Node* child) {
    if (child == nullptr) return;
    child->parent = &folder;
    child->name = name;
    folder.children[name] = child;
}

void Staged::drop_if_unused(Node* node) {
    while (node != nullptr && node->references == 0 && node->children.empty() && node->handles.empty()) {
        Node* parent = node->parent;
        if (parent != nullptr) parent->children.erase(node->name);
        nodes_.erase(NodeId{node->id});
        node = parent;
    }
}

// A guest need never forget a node. One that comes back to a node that was shed looks its path up again.
void Staged::shed(const Node& keep) {
    for (const bool folders : {false, true}) {
        const std::size_t before = nodes_.size();
        std::erase_if(nodes_, [&](auto& entry) {
            const Node& node = entry.second;
            const bool idle =
                node.children.empty() && node.handles.empty() && &node != &keep && node.id != NodeId::root;
            if (!idle || (node.type == S_IFDIR) != folders) return false;
            if (node.parent != nullptr) node.parent->children.erase(node.name);
            return true;
        });
        if (before - nodes_.size() > node_limit_ / 8) return;
    }
    if (nodes_.size() >= node_limit_) refuse(ENFILE);
}

Attributes Staged::describe(Node& node, struct statx status) {
    if (node.inode == 0) node.inode = status.stx_ino;
    status.stx_ino = node.inode;
    node.changed = in_nanoseconds(status.stx_ctime);
    return {status, false, lifetime};
}

Attributes Staged::describe(Node& node) {
    if (!node.contents) {
        const Layers::Found found = layers_.get(path_of(node));
        if ((found.status.stx_mode & S_IFMT) != node.type) refuse(ESTALE);
        return describe(node, found.status);
    }
    struct statx status = examine(*node.contents);
    layers_.present(status, {}, false);
    if (!has_name(node) && !node.is_upper) status.stx_nlink = 0;
    return describe(node, status);
}

Entry Staged::enter(Node& folder, const std::string& name, const struct statx& status) {
    const mode_t type = status.stx_mode & S_IFMT;
    auto known = folder.children.find(name);
    if (known == folder.children.end() || known->second->type != type) {
        if (nodes_.size() >= node_limit_) shed(folder);
        drop_if_unused(take_child(folder, name));
        const NodeId id{++last_id_};
        give_child(folder, name, &(nodes_[id] = {.id = id, .type = type}));
        known = folder.children.find(name);
    }
    Node& node = *known->second;
    ++node.references;
    return {node.id, lifetime, node.contents ? describe(node) : describe(node, status)};
}

Entry Staged::lookup(NodeId folder, const Name& name) {
    const Lock lock(mutex_);
    const std::optional<Layers::Found> found = layers_.find(path_in(folder, name));
    return found ? enter(get(folder), name.text(), found->status) : Entry{.lifetime = lifetime};
}

void Staged::forget(NodeId id, std::uint64_t references) {
    const Lock lock(mutex_);
    const auto found = nodes_.find(id);
    if (found == nodes_.end() || id == NodeId::root) return;
    found->second.references -= std::min(references, found->second.references);
    drop_if_unused(&found->second);
}

Attributes Staged::attributes(NodeId id) {
    const Lock lock(mutex_);
    return describe(get(id));
}

std::string Staged::read_link(NodeId id) {
    const Lock lock(mutex_);
    return target_of(layers_.get(path_of(get(id))).file);
}

struct statfs Staged::usage(NodeId /*id*/) {
    struct statfs result {};
    check(::fstatfs(layers_.upper().open_folder("/").get(), &result), "measure a file system");
    return result;
}

Entry Staged::enter_created(NodeId folder, const Name& name, const Fd& parent, const Creation& creation) {
    const struct statx above = examine(parent);
    set_owner(parent, name.text(), creation.uid,
              (above.stx_mode & S_ISGID) != 0 ? above.stx_gid : creation.gid);
    Node& node = get(folder);
    drop_if_unused(take_child(node, name.text()));  // The user may have removed a file of that name.
    return enter(node, name.text(), layers_.get(path_in(folder, name)).status);
}

Entry Staged::make_node(NodeId folder, const Name& name, const Creation& creation, dev_t /*device*/) {
    if (S_ISCHR(creation.mode) || S_ISBLK(creation.mode)) refuse(EPERM);
    const Lock lock(mutex_);
    const Fd parent = layers_.make_way_for(path_in(folder, name));
    const mode_t mode = creation.mode & ~creation.umask;
    check(S_ISDIR(mode) ? ::mkdirat(parent.get(), name.c_str(), mode & ALLPERMS)
                        : ::mknodat(parent.get(), name.c_str(), mode, 0),
          "create");
    return enter_created(folder, name, parent, creation);
}

Entry Staged::make_symlink(NodeId folder, const Name& name, const Creation& creation,
                           const std::string& target) {
    const Lock lock(mutex_);
    const Fd parent = layers_.make_way_for(path_in(folder, name));
    check(::symlinkat(target.c_str(), parent.get(), name.c_str()), "create a symlink");
    return enter_created(folder, name, parent, creation);
}

Entry Staged::link(NodeId id, NodeId folder, const Name& name) {
    const Lock lock(mutex_);
    Node& source = get(id);
    if (source.type == S_IFDIR) refuse(EPERM);
    const std::string from = path_of(source), to = path_in(folder, name);
    const Fd parent = layers_.make_way_for(to);
    copy_up(source);
    check(::linkat(layers_.upper().open_folder(parent_path(from)).get(), source.name.c_str(), parent.get(),
                   name.c_str(), 0),
          "link");
    const std::uint64_t inode = source.inode;
    Entry entry = enter(get(folder), name.text(), layers_.get(to).status);
    get(entry.node).inode = entry.attributes.status.stx_ino = inode;
    return entry;
}

void Staged::remove(NodeId folder, const Name& name, bool is_folder) {
    const Lock lock(mutex_);
    layers_.remove(path_in(folder, name), is_folder);
    drop_if_unused(take_child(get(folder), name.text()));
}

void Staged::rename(NodeId from, const Name& old_name, NodeId to, const Name& new_name, unsigned flags) {
    const Lock lock(mutex_);
    layers_.rename(path_in(from, old_name), path_in(to, new_name), flags);
    Node* moved = take_child(get(from), old_name.text());
    Node* replaced = take_child(get(to), new_name.text());
    give_child(get(to), new_name.text(), moved);
    if ((flags & RENAME_EXCHANGE) != 0) return give_child(get(from), old_name.text(), replaced);
    drop_if_unused(replaced);
}

}  // namespace runcell::fs
