// Saving what a stage's client holds. The stage's own contents are copied apart, before this is restored.
#include "base/text.h"
#include "fs/saved_contents.h"
#include "fs/stage/staged.h"
#include "fs/status.h"

namespace runcell::fs {

struct Staged::SavedNode {
    struct Open {
        Handle handle{};
        bool writable = false;
        short lock = F_UNLCK;
        std::vector<Item> items;

        void persist(Archive& archive) { archive(handle, writable, lock, items); }
    };

    NodeId id{}, parent{};
    std::string name;
    std::uint32_t type = 0;
    std::uint64_t references = 0, inode = 0;
    std::int64_t cached_version = 0;
    std::vector<Open> handles;
    std::optional<SavedContents> contents;

    void persist(Archive& archive) {
        archive(id, parent, name, type, references, inode, cached_version, handles, contents);
    }
};

Staged::SavedNode Staged::save(const Node& node, const Carry& carry) {
    // A copy's files have other numbers. Only those that are in use must seem to keep theirs.
    const bool in_use = node.type == S_IFDIR || node.is_open() || node.is_linked();
    SavedNode saved{node.id,
                    node.parent != nullptr ? node.parent->id : NodeId::none,
                    node.name,
                    node.type,
                    node.references,
                    in_use ? node.inode : 0,
                    node.cached_version};
    for (const auto& [handle, lock] : node.handles) {
        const bool is_first = saved.handles.empty();
        saved.handles.push_back(
            {handle, open_file(handle).writable, lock, is_first ? node.items : std::vector<Item>()});
    }
    if (!node.contents) return saved;
    saved.contents = SavedContents::of(examine(*node.contents), node.has_name());
    if (!node.has_name()) carry(*node.contents);
    // The image has the stage's own files, with checksums.
    if (node.has_name() && !node.is_upper) saved.contents->take_fingerprint([&] { return node.contents; });
    return saved;
}

std::string Staged::save(const Carry& carry) {
    const Lock lock(mutex_);
    std::vector<SavedNode> nodes;
    for (const Node* node : nodes_.parents_first()) nodes.push_back(save(*node, carry));
    Archive archive;
    std::vector<NodeId> followed = events_ ? events_->followed() : std::vector<NodeId>();
    archive(nodes_.last_id, nodes);
    archive.since(1, followed);
    return archive.take_bytes();
}

void Staged::reopen(Node& node, const SavedNode& saved, const Carry& carry) {
    for (const SavedNode::Open& open : saved.handles) {
        require_room_for_handle();
        if (open.handle > Handle{nodes_.last_id} ||
            !handles_.emplace(open.handle, OpenFile{&node, open.writable}).second)
            fail("malformed data: a handle");
        node.handles[open.handle] = open.lock;
        if (!open.items.empty()) node.items = open.items;
    }
    if (!saved.contents) return;
    node.is_upper = !saved.contents->has_name || layers_.get(path_of(node)).is_upper;
    node.contents = std::make_shared<Fd>(
        saved.contents->has_name ? layers_.open(path_of(node), node.is_upper)
                                 : saved.contents->recreate(layers_.upper().open_folder("/"), carry));
    const struct statx status = examine(*node.contents);
    saved.contents->check_unchanged(status);
    saved.contents->check_fingerprint(status, [&] { return node.contents; });
}

void Staged::restore(std::string_view saved, const Carry& carry) {
    const Lock lock(mutex_);
    std::vector<SavedNode> nodes;
    std::vector<NodeId> followed;
    Archive archive(saved);
    archive(nodes_.last_id, nodes);
    archive.since(1, followed);
    archive.expect_end();
    layers_.note_restored();

    for (const SavedNode& each : nodes) {
        const bool is_root = each.id == NodeId::root;
        const bool sound = is_root ? each.parent == NodeId::none && each.references > 0
                                   : each.id != NodeId::none && each.id <= NodeId{nodes_.last_id} &&
                                         nodes_.find(each.id) == nullptr;
        if (!sound) fail("malformed data: a node's number");
        Node& node = is_root ? nodes_.get(each.id) : nodes_.insert(each.id, each.type);
        node.inode = each.inode;
        node.cached_version = each.cached_version;
    }
    // They may come in any order.
    for (const SavedNode& node : nodes) {
        if (node.parent == NodeId::none) continue;
        if (nodes_.find({node.parent, node.name}) != nullptr) fail("malformed data: a name is there twice");
        give_name(node.id, nodes_.get(node.parent), Name(node.name).text());
    }
    for (const SavedNode& each : nodes) {
        Node& node = nodes_.get(each.id);
        within(format("the open file {} of a stage", printable(each.name)),
               [&] { reopen(node, each, carry); });
        if (node.type != S_IFDIR && node.inode != 0 && node.has_name()) {
            if (const auto found = layers_.find(path_of(node))) note_links(node, *found);
        }
        node.references = each.references;
    }
    for (const NodeId id : followed) {
        if (Node* node = nodes_.find(id)) within("an inotify watch", [&] { follow(*node); });
    }
    if (events_) events_->report_overflow();  // The files may have changed while nobody watched.
}

}  // namespace runcell::fs
