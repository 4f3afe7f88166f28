// Which node each name has, and making, linking, moving and removing names.
#include <unistd.h>

#include "base/error.h"
#include "base/path.h"
#include "fs/stage/staged.h"
#include "fs/status.h"

namespace runcell::fs {

std::string Staged::path_of(const Node& node) {
    std::string path;
    for (const Node* step = &node; step->id != NodeId::root; step = step->parent) {
        // A file may have another name, which ESTALE makes the client look up again.
        if (step->parent == nullptr) refuse(step->type == S_IFDIR ? ENOENT : ESTALE);
        if (path.size() > longest_path) refuse(ENAMETOOLONG);
        path.insert(0, '/' + step->name);
    }
    return path.empty() ? "/" : path;
}

std::string Staged::path_in(NodeId folder, const Name& name) {
    const Node& node = nodes_.get(folder);
    if (node.type != S_IFDIR) refuse(ENOTDIR);
    return (folder == NodeId::root ? "" : path_of(node)) + '/' + name.text();
}

NodeId Staged::node_at(NodeId folder, const Name& name) {
    if (const Node* node = nodes_.find({folder, name.text()})) return node->id;
    const std::optional<Layers::Found> found = layers_.find(path_in(folder, name));
    Node* linked = found ? find_linked(*found) : nullptr;
    return linked != nullptr ? linked->id : NodeId::none;
}

Staged::Node* Staged::find_linked(const Layers::Found& found) {
    if (!found.is_upper || S_ISDIR(found.status.stx_mode)) return nullptr;
    Node* node = nodes_.find({.inode = found.status.stx_ino});
    if (node != nullptr) node->links = found.status.stx_nlink;
    return node;
}

void Staged::note_links(Node& node, const Layers::Found& found) {
    const bool is_linked = found.is_upper && node.type != S_IFDIR && found.status.stx_nlink > 1;
    if (is_linked && find_linked(found) == nullptr) nodes_.identify(node, {.inode = found.status.stx_ino});
}

void Staged::give_name(NodeId id, Node& folder, const std::string& name) {
    constexpr std::size_t most_places = 8;
    Node* node = nodes_.find(id);
    if (node == nullptr) return;
    const Identity place{folder.id, name};
    if (!node->is_linked()) nodes_.identify(*node, place);
    if (!node->is_linked() || node->parent == nullptr) return nodes_.move(*node, &folder, name);
    const bool is_known =
        (node->parent == &folder && node->name == name) || std::ranges::count(node->other_places, place) > 0;
    if (!is_known && node->other_places.size() < most_places) node->other_places.push_back(place);
}

void Staged::take_name(NodeId id, const Identity& place) {
    Node* node = nodes_.find(id);
    if (node == nullptr) return;
    std::erase(node->other_places, place);
    if (node->parent == nullptr || Identity{node->parent->id, node->name} != place) return;
    nodes_.move(*node, nullptr, place.name);
    for (; node->parent == nullptr && !node->other_places.empty(); node->other_places.pop_back())
        nodes_.move(*node, nodes_.find(node->other_places.back().folder), node->other_places.back().name);
}

void Staged::remove_name(NodeId id, const Identity& place) {
    if (Node* node = nodes_.find(id); node != nullptr && node->links <= 1) nodes_.disown(*node);
    take_name(id, place);
}

Entry Staged::enter_created(NodeId folder, const Name& name, const Fd& parent, const Creation& creation) {
    const struct statx above = examine(parent);
    set_owner(parent, name.text(), creation.uid,
              (above.stx_mode & S_ISGID) != 0 ? above.stx_gid : creation.gid);
    if (!S_ISDIR(creation.mode) && (creation.mode & (S_ISUID | S_ISGID)) != 0)  // That has cleared them.
        check(::fchmodat(parent.get(), name.c_str(), creation.mode & ~creation.umask & ALLPERMS, 0),
              "create");
    return enter_created(folder, name, layers_.get(path_in(folder, name)));
}

Entry Staged::enter_created(NodeId folder, const Name& name, const Layers::Found& found) {
    const Identity place{folder, name.text()};
    if (const Node* stale = nodes_.find(place)) remove_name(stale->id, place);  // The user has removed it.
    return enter(nodes_.get(folder), name.text(), found, lifetime_of_names(nodes_.get(folder)));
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
    const Layers::Found found = layers_.get(to);
    if ((found.status.stx_mode & S_IFMT) == source.type) note_links(source, found);
    return enter_created(folder, name, found);
}

void Staged::remove(NodeId folder, const Name& name, bool is_folder) {
    const Lock lock(mutex_);
    const NodeId removed = node_at(folder, name);
    layers_.remove(path_in(folder, name), is_folder);
    remove_name(removed, {folder, name.text()});
}

void Staged::rename(NodeId from, const Name& old_name, NodeId to, const Name& new_name, unsigned flags) {
    const Lock lock(mutex_);
    const NodeId moved = node_at(from, old_name), replaced = node_at(to, new_name);
    layers_.rename(path_in(from, old_name), path_in(to, new_name), flags);
    if (moved == replaced) return;
    take_name(moved, {from, old_name.text()});
    if ((flags & RENAME_EXCHANGE) != 0) {
        take_name(replaced, {to, new_name.text()});
        give_name(replaced, nodes_.get(from), old_name.text());
    } else {
        remove_name(replaced, {to, new_name.text()});
    }
    give_name(moved, nodes_.get(to), new_name.text());
    for (const NodeId id : {moved, replaced}) follow_copies(id);
}

// What moves is copied, with all that it holds, and its readers must go with it.
void Staged::follow_copies(NodeId moved) {
    Node* top = nodes_.find(moved);
    if (top == nullptr || !top->has_name()) return;
    if (top->type != S_IFDIR) return copy_up(*top);
    for (const auto& [handle, open] : handles_) {
        if (!open.node->contents || open.node->is_upper) continue;
        const Node* above = open.node;
        while (above != nullptr && above != top) above = above->parent;
        if (above == top && layers_.find(path_of(*open.node))) copy_up(*open.node);
    }
}

}  // namespace runcell::fs
