#include "fs/stage/staged.h"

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
    : layers_(std::move(folders)), open_limit_(open_limit), nodes_(node_limit, node_limit) {}

void Staged::reset() {
    const Lock lock(mutex_);
    handles_.clear();
    listed_items_ = 0;
    nodes_.drop_all([](const Node& node) { return node.id != NodeId::root; });
    nodes_.get(NodeId::root).handles.clear();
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
    const Node& node = nodes_.get(folder);
    if (node.type != S_IFDIR) refuse(ENOTDIR);
    return (folder == NodeId::root ? "" : path_of(node)) + '/' + name.text();
}

void Staged::give_name(Node& node, Node& folder, const std::string& name) {
    nodes_.move(node, &folder, name);
    nodes_.identify(node, {folder.id, name});
}

void Staged::take_name(Node* node) {
    if (node == nullptr) return;
    nodes_.disown(*node);
    nodes_.move(*node, nullptr, node->name);
}

Attributes Staged::describe(Node& node, struct statx status, bool is_upper) {
    if (is_upper && node.type == S_IFDIR)
        status.stx_nlink = layers_.count_links(path_of(node), status.stx_nlink);
    if (node.inode == 0) node.inode = status.stx_ino;
    status.stx_ino = node.inode;
    node.changed = in_nanoseconds(status.stx_ctime);
    // A write may clear these bits, and the client would not hear of it.
    const bool is_set_id = node.type == S_IFREG && (status.stx_mode & (S_ISUID | S_ISGID)) != 0;
    return {status, false, is_set_id ? Lifetime{} : lifetime};
}

Attributes Staged::describe(Node& node) {
    if (!node.contents) {
        const Layers::Found found = layers_.get(path_of(node));
        if ((found.status.stx_mode & S_IFMT) != node.type) refuse(ESTALE);
        return describe(node, found.status, found.is_upper);
    }
    struct statx status = examine(*node.contents);
    layers_.present(status, {}, false);
    if (!node.has_name() && !node.is_upper) status.stx_nlink = 0;
    return describe(node, status, node.is_upper);
}

Entry Staged::enter(Node& folder, const std::string& name, const Layers::Found& found) {
    const mode_t type = found.status.stx_mode & S_IFMT;
    const Place place{folder.id, name};
    Node* known = nodes_.find(place);
    if (known != nullptr && known->type != type) take_name(std::exchange(known, nullptr));
    Node& node = known != nullptr ? nodes_.add_reference(*known) : nodes_.add(folder, name, type, place);
    return {node.id, lifetime, node.contents ? describe(node) : describe(node, found.status, found.is_upper)};
}

Entry Staged::lookup(NodeId folder, const Name& name) {
    const Lock lock(mutex_);
    const std::optional<Layers::Found> found = layers_.find(path_in(folder, name));
    return found ? enter(nodes_.get(folder), name.text(), *found) : Entry{.lifetime = lifetime};
}

void Staged::forget(NodeId id, std::uint64_t references) {
    const Lock lock(mutex_);
    nodes_.forget(id, references);
}

Attributes Staged::attributes(NodeId id) {
    const Lock lock(mutex_);
    return describe(nodes_.get(id));
}

std::string Staged::read_link(NodeId id) {
    const Lock lock(mutex_);
    return target_of(layers_.get(path_of(nodes_.get(id))).file);
}

struct statfs Staged::usage(NodeId /*id*/) {
    return usage_of(layers_.upper().open_folder("/"));
}

Entry Staged::enter_created(NodeId folder, const Name& name, const Fd& parent, const Creation& creation) {
    const struct statx above = examine(parent);
    set_owner(parent, name.text(), creation.uid,
              (above.stx_mode & S_ISGID) != 0 ? above.stx_gid : creation.gid);
    if (!S_ISDIR(creation.mode) && (creation.mode & (S_ISUID | S_ISGID)) != 0)  // That has cleared them.
        check(::fchmodat(parent.get(), name.c_str(), creation.mode & ~creation.umask & ALLPERMS, 0),
              "create");
    take_name(nodes_.find({folder, name.text()}));  // The user may have removed a file of that name.
    return enter(nodes_.get(folder), name.text(), layers_.get(path_in(folder, name)));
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
    Node& source = nodes_.get(id);
    if (source.type == S_IFDIR) refuse(EPERM);
    const std::string from = path_of(source), to = path_in(folder, name);
    const Fd parent = layers_.make_way_for(to);
    copy_up(source);
    check(::linkat(layers_.upper().open_folder(parent_path(from)).get(), source.name.c_str(), parent.get(),
                   name.c_str(), 0),
          "link");
    const std::uint64_t inode = source.inode;
    Entry entry = enter(nodes_.get(folder), name.text(), layers_.get(to));
    nodes_.get(entry.node).inode = entry.attributes.status.stx_ino = inode;
    return entry;
}

void Staged::remove(NodeId folder, const Name& name, bool is_folder) {
    const Lock lock(mutex_);
    layers_.remove(path_in(folder, name), is_folder);
    take_name(nodes_.find({folder, name.text()}));
}

void Staged::rename(NodeId from, const Name& old_name, NodeId to, const Name& new_name, unsigned flags) {
    const Lock lock(mutex_);
    layers_.rename(path_in(from, old_name), path_in(to, new_name), flags);
    Node *moved = nodes_.find({from, old_name.text()}), *replaced = nodes_.find({to, new_name.text()});
    take_name(replaced);
    if (moved != nullptr) give_name(*moved, nodes_.get(to), new_name.text());
    if (replaced != nullptr && (flags & RENAME_EXCHANGE) != 0)
        give_name(*replaced, nodes_.get(from), old_name.text());
}

}  // namespace runcell::fs
