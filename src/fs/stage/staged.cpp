#include "fs/stage/staged.h"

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
    const Identity place{folder.id, name};
    Node* known = nodes_.find(place);
    if (known != nullptr && known->type != type) remove_name(std::exchange(known, nullptr)->id, place);
    if (known == nullptr) known = find_linked(found);
    if (known != nullptr && known->is_linked()) give_name(known->id, folder, name);
    Node& node = known != nullptr ? nodes_.add_reference(*known) : nodes_.add(folder, name, type, place);
    if (known == nullptr) note_links(node, found);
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

}  // namespace runcell::fs
