// What the client may cache, and for how long. Only it changes the upper tree, so only the lower is watched.
#include "base/error.h"
#include "fs/stage/staged.h"

namespace runcell::fs {

void Staged::share_watch(ChangeWatch& changes, std::uint64_t tag) {
    changes_ = &changes;
    tag_ = tag;
    events_.emplace(changes, [this](NodeId id) { return is_deleted(id); });
}

Staged::Origin Staged::Origin::of(const struct statx& status) {
    return {status.stx_ino, (status.stx_mask & STATX_BTIME) != 0 ? in_nanoseconds(status.stx_btime) : 0};
}

// A file that the user has put in another's place gets a new node. A folder keeps its own.
bool Staged::is_replaced(const Node& node, const Layers::Found& found) {
    if (node.type != (found.status.stx_mode & S_IFMT)) return true;
    return node.type != S_IFDIR && !found.is_upper && node.origin != Origin{} &&
           node.origin != Origin::of(found.status);
}

// ESTALE makes the client look the path up afresh.
Layers::Found Staged::find_again(const Node& node) {
    Layers::Found found = layers_.get(path_of(node));
    if (is_replaced(node, found)) refuse(ESTALE);
    return found;
}

void Staged::note_change(const Node& node, ChangeTable::Part part) {
    if (changes_ != nullptr) changes_->note(NodeId{tag_ | static_cast<std::uint64_t>(node.id)}, part);
}

// Says whether it has only now begun, so that what was read before may be out of date.
bool Staged::start_watching(Node& node, const Fd& file, const struct statx& status) {
    const Origin before = std::exchange(node.origin, Origin::of(status));
    if (!is_watching()) return false;
    if (before != node.origin) node.watch.reset();
    if (node.is_watched()) return false;
    if (!node.watch) {
        node.watch =
            std::make_shared<ChangeWatch::Subject>(NodeId{tag_ | static_cast<std::uint64_t>(node.id)});
        node.backing = backing_of(file);
    }
    const bool is_marked = can_be_watched(node.backing) && changes_->mark(node.watch, node.type, file) == 0;
    const bool was_described = node.changed != 0;
    if (node.type == S_IFDIR && before != node.origin && was_described)
        note_change(node, ChangeTable::names_and_attributes);
    if (is_marked && node.contents) note_change(node, ChangeTable::contents);
    return is_marked;
}

// Says whether a change to its names will be noted. If it has nothing under it, that is its parent's concern.
bool Staged::watch_folder(Node& folder, bool may_be_replaced) {
    if (!is_watching() || (folder.is_watched() && !may_be_replaced)) return is_watching();
    std::optional<Tree::Found> lower = layers_.find_lower(path_of(folder));
    if (!lower || !S_ISDIR(lower->status.stx_mode)) {
        if (std::exchange(folder.origin, {}) != Origin{})
            note_change(folder, ChangeTable::names_and_attributes);
        folder.watch.reset();
        return true;
    }
    layers_.present(lower->status, {}, false);
    start_watching(folder, lower->file, lower->status);
    return folder.is_watched();
}

Lifetime Staged::lifetime_of_names(Node& folder) {
    return watch_folder(folder) ? watched_lifetime : brief_lifetime;
}

// As a root is, a stage is given the benefit of the doubt.
bool Staged::has_no_other_writer(Node& node) {
    if (!node.contents || node.is_upper || !node.is_watched() || node.watch->writers == Writers::none)
        return true;
    if (!changes_->guard(*node.watch, node.contents)) return false;
    if (probe_writers(*node.contents, node.backing) != Writers::possible) return true;
    changes_->end_guard(*node.watch, *node.contents, Writers::possible);
    return false;
}

Opened::Cache Staged::cache_policy(Node& node, int flags) {
    if (node.type == S_IFDIR) return watch_folder(node) ? Opened::Cache::keep_listing : Opened::Cache::bypass;
    if ((flags & O_ACCMODE) == O_WRONLY) return Opened::Cache::bypass;
    if (has_no_other_writer(node)) return keep_if_unchanged(node.changed, node.cached_version);
    note_change(node, ChangeTable::names_and_attributes);
    return Opened::Cache::bypass;
}

}  // namespace runcell::fs
