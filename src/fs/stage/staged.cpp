#include "fs/stage/staged.h"

#include "fs/status.h"

namespace runcell::fs {

Staged::Staged(StageFolders folders, std::size_t open_limit, std::size_t node_limit)
    : layers_(std::move(folders)), open_limit_(open_limit), nodes_(node_limit, node_limit) {}

void Staged::reset() {
    const Lock lock(mutex_);
    handles_.clear();
    if (events_) events_->unfollow_all_of([](NodeId) { return true; });
    nodes_.drop_all([](const Node& node) { return node.id != NodeId::root; });
    nodes_.get(NodeId::root).handles.clear();
}

Attributes Staged::describe(Node& node, const Fd& file, struct statx status, bool is_upper) {
    bool is_coherent = is_watching();
    if (!is_upper) {
        if (start_watching(node, file, status)) layers_.present(status = examine(file), {}, false);
        is_coherent = is_coherent && node.is_watched();
    } else if (node.type == S_IFDIR) {
        is_coherent = watch_folder(node, true);
        status.stx_nlink = layers_.count_links(path_of(node), status.stx_nlink);
    }
    if (node.inode == 0) node.inode = status.stx_ino;
    status.stx_ino = node.inode;
    node.changed = in_nanoseconds(status.stx_ctime);
    // A write may clear these bits, and the client would not hear of it.
    const bool is_set_id = node.type == S_IFREG && (status.stx_mode & (S_ISUID | S_ISGID)) != 0;
    if (is_set_id || !has_no_other_writer(node)) return {status};
    return {status, false, is_coherent ? watched_lifetime : brief_lifetime};
}

Attributes Staged::describe(Node& node) {
    if (!node.contents) {
        const Layers::Found found = find_again(node);
        return describe(node, found.file, found.status, found.is_upper);
    }
    struct statx status = examine(*node.contents);
    layers_.present(status, {}, false);
    Attributes attributes = describe(node, *node.contents, status, node.is_upper);
    if (!node.has_name() && !node.is_upper) attributes.status.stx_nlink = 0;
    return attributes;
}

Entry Staged::enter(Node& folder, const std::string& name, const Layers::Found& found, Lifetime lifetime) {
    const mode_t type = found.status.stx_mode & S_IFMT;
    const Identity place{folder.id, name};
    Node* known = nodes_.find(place);
    if (known != nullptr && is_replaced(*known, found)) remove_name(std::exchange(known, nullptr)->id, place);
    if (known == nullptr) known = find_linked(found);
    if (known != nullptr && known->is_linked()) give_name(known->id, folder, name);
    Node& node = known != nullptr ? nodes_.add_reference(*known) : nodes_.add(folder, name, type, place);
    if (known == nullptr) note_links(node, found);
    return {node.id, lifetime,
            node.contents ? describe(node) : describe(node, found.file, found.status, found.is_upper)};
}

Entry Staged::lookup(NodeId folder, const Name& name) {
    const Lock lock(mutex_);
    const std::string path = path_in(folder, name);
    const Lifetime lifetime = lifetime_of_names(nodes_.get(folder));
    const std::optional<Layers::Found> found = layers_.find(path);
    return found ? enter(nodes_.get(folder), name.text(), *found, lifetime) : Entry{.lifetime = lifetime};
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
    return target_of(find_again(nodes_.get(id)).file);
}

struct statfs Staged::usage(NodeId /*id*/) {
    return usage_of(layers_.upper().open_folder("/"));
}

}  // namespace runcell::fs
