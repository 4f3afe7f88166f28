// Locks, and what they mean for the guest's cache.
#include "fs/passthrough/passthrough.h"

namespace runcell::fs {

RangeLocks::File Passthrough::file_to_lock(Handle handle) {
    const OpenFile& open = host_file(handle);
    const auto open_again = [this, &open](int flags) {
        if (!budget_.can_hold_another()) refuse(ENOLCK);
        return reopen(*open.file, flags);
    };
    return {handle, open.writable, open_again};
}

FileLocks& Passthrough::locks_of(Handle handle) {
    return locks_[open_file(handle).node->id];
}

bool Passthrough::try_lock_file(Handle handle, short type) {
    const Lock lock(mutex_);
    return lock_file(handle, type);
}

bool Passthrough::lock_file(Handle handle, short type) {
    const Descriptor& file = open_file(handle).file;
    if (!file) refuse(ENOLCK);
    return locks_of(handle).try_flock(handle, file, type);
}

bool Passthrough::try_lock_range(Handle handle, LockOwner owner, const RangeLock& lock) {
    const Lock guard(mutex_);
    return locks_of(handle).try_lock_range(file_to_lock(handle), owner, lock);
}

RangeLock Passthrough::find_conflict(Handle handle, LockOwner owner, const RangeLock& lock) {
    const Lock guard(mutex_);
    return locks_of(handle).ranges().find_conflict(*host_file(handle).file, owner, lock);
}

bool Passthrough::try_map(Handle handle) {
    const Lock lock(mutex_);
    return locks_of(handle).try_map(file_to_lock(handle));
}

void Passthrough::written_back(Handle handle) {
    const Lock lock(mutex_);
    locks_of(handle).written_back();
}

// Whoever had a lock before may have changed the file, and made or removed a journal beside it. If the
// file is mapped too it belongs to a database, whose other files may be anywhere and open already.
CacheAdvice Passthrough::advise(Handle handle, bool took_lock) {
    const Lock lock(mutex_);
    const OpenFile& open = open_file(handle);
    FileLocks& locks = locks_of(handle);
    if (locks.is_exclusive()) {
        const bool stale = locks.has_just_become_exclusive();
        return {.stale_file = stale, .stale_everything = stale, .write_back = locks.awaits_write_back()};
    }
    if (!took_lock || !open.file) return {};

    Node& node = *open.node;
    node.changed = in_nanoseconds(examine(*open.file).stx_ctime);
    const bool unchanged = keep_if_unchanged(node.changed, node.cached_version) == Opened::Cache::keep;
    // A write through a mapping need not change the time, so another user is reason enough.
    return {.stale_folder = node.mount->cached && !node.is_watched(),
            .stale_file = !unchanged || locks.ranges().is_locked_elsewhere()};
}

}  // namespace runcell::fs
