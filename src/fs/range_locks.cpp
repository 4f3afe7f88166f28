#include "fs/range_locks.h"

#include "base/error.h"

namespace runcell::fs {
namespace {

constexpr std::size_t most_ranges = 4096;

struct flock to_host(const RangeLock& lock) {
    const off_t length = lock.last == INT64_MAX ? 0 : lock.last - lock.first + 1;
    return {.l_type = lock.type, .l_whence = SEEK_SET, .l_start = lock.first, .l_len = length};
}

bool apply(const Fd& file, const RangeLock& lock) {
    struct flock request = to_host(lock);
    const int result = ::fcntl(file.get(), F_OFD_SETLK, &request);
    if (result < 0 && (errno == EAGAIN || errno == EACCES)) return false;
    check(result, "lock a file");
    return true;
}

std::vector<RangeLock> after(const std::vector<RangeLock>& held, RangeLock change) {
    for (const RangeLock& range : held) {
        if (range.type != change.type || range.first - 1 > change.last || change.first - 1 > range.last)
            continue;
        change = {change.type, std::min(change.first, range.first), std::max(change.last, range.last)};
    }
    std::vector<RangeLock> result;
    for (const RangeLock& range : held) {
        if (range.first < change.first) {
            result.push_back({range.type, range.first, std::min(range.last, change.first - 1)});
        }
        if (range.last > change.last) {
            result.push_back({range.type, std::max(range.first, change.last + 1), range.last});
        }
    }
    if (change.type != F_UNLCK) result.push_back(change);
    if (result.size() > most_ranges) refuse(ENOLCK);
    return result;
}

}  // namespace

// A reader's file stays read-only for as long as it can: opening for writing would copy it up on
// overlayfs, and keep the host from running it.
bool RangeLocks::try_lock(const File& file, LockOwner owner, const RangeLock& lock) {
    if (lock.type == F_WRLCK && !file.writable) refuse(EBADF);
    // This is how the guest tells of a close.
    if (lock.type == F_UNLCK && lock.first == 0 && lock.last == INT64_MAX) {
        release(file.node, owner);
        return true;
    }
    auto found = holders_.find({file.node, owner});
    if (found == holders_.end()) {
        if (lock.type == F_UNLCK) return true;
        Holder first{file.reopen(file.writable ? O_RDWR : O_RDONLY), file.handle, file.writable};
        found = holders_.emplace(std::pair(file.node, owner), std::move(first)).first;
    }

    Holder& holder = found->second;
    holder.handle = file.handle;
    if (lock.type == F_WRLCK && !holder.writable) {
        Descriptor writable = file.reopen(O_RDWR);
        for (const RangeLock& range : holder.ranges) {
            if (!apply(*writable, range)) refuse(ENOLCK);
        }
        holder.file = std::move(writable);
        holder.writable = true;
    }

    std::vector<RangeLock> ranges = after(holder.ranges, lock);
    if (!apply(*holder.file, lock)) return false;
    holder.ranges = std::move(ranges);
    return true;
}

std::vector<RangeLocks::Held> RangeLocks::held_on(NodeId node) const {
    std::vector<Held> held;
    for (auto item = holders_.lower_bound({node, LockOwner{}});
         item != holders_.end() && item->first.first == node; ++item) {
        for (const RangeLock& range : item->second.ranges)
            held.push_back({item->first.second, item->second.handle, range});
    }
    return held;
}

RangeLock RangeLocks::find_conflict(NodeId node, const Fd& file, LockOwner owner,
                                    const RangeLock& lock) const {
    const auto found = holders_.find({node, owner});
    const Fd& asking = found == holders_.end() ? file : *found->second.file;
    struct flock other = to_host(lock);
    check(::fcntl(asking.get(), F_OFD_GETLK, &other), "test a lock");
    return {other.l_type, other.l_start, other.l_len == 0 ? INT64_MAX : other.l_start + (other.l_len - 1)};
}

void RangeLocks::release(NodeId node, LockOwner owner) {
    holders_.erase({node, owner});
}

void RangeLocks::release(NodeId node, Handle handle) {
    auto item = holders_.lower_bound({node, LockOwner{}});
    while (item != holders_.end() && item->first.first == node) {
        item = item->second.handle == handle ? holders_.erase(item) : std::next(item);
    }
}

}  // namespace runcell::fs
