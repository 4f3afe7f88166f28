// What the guest may cache, and for how long. docs/files.md has the promise that this keeps.
#include <fcntl.h>

#include "base/error.h"
#include "fs/passthrough/passthrough.h"

namespace runcell::fs {
namespace {

Lifetime unwatched_lifetime(const Mount& mount) {
    return mount.cached ? brief_lifetime : Lifetime{};
}

}  // namespace

// Says whether it has only now begun, so that what was read before may be out of date. `file` may be null.
bool Passthrough::start_watching(Node& node, Descriptor& file) try {
    Mount& mount = *node.mount;
    if (node.is_watched() || !changes_.is_active() || !can_be_watched(mount.backing) || mount.refuses_marks)
        return false;
    if (!file) file = nodes_.descriptor(node);
    if (!node.watch) node.watch = std::make_shared<ChangeWatch::Subject>(node.id);
    const int error = changes_.mark(node.watch, node.type, *file);
    mount.refuses_marks = error == EOPNOTSUPP || error == ENODEV;
    if (error == 0 && node.is_open()) changes_.note(node.id, ChangeTable::contents);
    return error == 0;
} catch (const SystemError&) {
    return false;  // It has moved, or there is no descriptor.
}

void Passthrough::watch(Node& node) {
    Descriptor none;
    start_watching(node, none);
}

Lifetime Passthrough::lifetime_of_names(const Node& folder) {
    return folder.is_watched() ? watched_lifetime : unwatched_lifetime(*folder.mount);
}

// With none, the guest also reads past its cache through the handles that it has.
Lifetime Passthrough::lifetime_of_attributes(Node& node) {
    if (!node.is_watched()) return unwatched_lifetime(*node.mount);
    return node.type == S_IFREG && node.is_open() && !has_no_other_writer(node) ? Lifetime{}
                                                                                : watched_lifetime;
}

// A write through a mapping raises no event, but opening the file does, and so does the end of the last
// mapping.
bool Passthrough::has_no_other_writer(Node& node) try {
    const Writers before = node.watch->writers;
    if (before == Writers::none) return true;
    const Descriptor file = node.writers > 0 ? node.open_files.front() : open_contents(node, O_RDONLY);
    if (!changes_.guard(*node.watch, file))
        return false;  // First, so that an open after the probe is not missed.
    const Writers found = node.writers > 0 ? Writers::unknown : probe_writers(*file, node.mount->backing);
    // A root is too slow uncached, so it is given the benefit of a doubt that no open has raised.
    const bool is_trusted =
        found == Writers::unknown && node.mount->cached && (node.writers == 0 || before == Writers::unknown);
    if (found == Writers::none || is_trusted) return true;
    changes_.end_guard(*node.watch, *file, Writers::possible);
    return false;
} catch (const SystemError&) {
    return false;
}

Opened::Cache Passthrough::cache_policy(Node& node, int flags) {
    const bool only_writes = (flags & O_ACCMODE) == O_WRONLY;
    if (!node.is_watched()) {
        if (!node.mount->cached || node.type == S_IFDIR) return Opened::Cache::bypass;
    } else if (node.type == S_IFDIR) {
        return Opened::Cache::keep_listing;
    } else if (!only_writes && !has_no_other_writer(node)) {
        changes_.note(node.id, ChangeTable::names_and_attributes);
        return Opened::Cache::bypass;
    }
    // What is written is dropped from the cache as soon as the guest sees the new mtime, so a writer is
    // spared the copy. Where nothing is watched, only a cached write tells the guest that it cleared a set-id
    // bit.
    if (only_writes && (node.is_watched() || !node.set_id)) return Opened::Cache::bypass;
    return keep_if_unchanged(node.changed, node.cached_version);
}

}  // namespace runcell::fs
