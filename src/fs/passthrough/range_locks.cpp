#include "fs/passthrough/range_locks.h"

#include <algorithm>

#include "base/error.h"

namespace runcell::fs {
namespace {

constexpr std::size_t most_ranges = 16'384;
constexpr RangeLock whole_file{F_WRLCK};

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

// Nothing can conflict with this, and if it fails the lock lasts only until the descriptor is closed.
void weaken(const Fd& file, const RangeLock& lock) {
    struct flock request = to_host(lock);
    ::fcntl(file.get(), F_OFD_SETLK, &request);
}

RangeLock find_on_host(const Fd& file, const RangeLock& lock) {
    struct flock other = to_host(lock);
    check(::fcntl(file.get(), F_OFD_GETLK, &other), "test a lock");
    return {other.l_type, other.l_start, other.l_len == 0 ? INT64_MAX : other.l_start + (other.l_len - 1)};
}

bool overlap(const RangeLock& one, const RangeLock& other) {
    return one.first <= other.last && other.first <= one.last;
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
    return result;
}

}  // namespace

std::vector<RangeLocks::Held> RangeLocks::held() const {
    std::vector<Held> all;
    for (const auto& [owner, holder] : holders_) {
        for (const RangeLock& range : holder.ranges) all.push_back({owner, holder.handle, range});
    }
    return all;
}

const RangeLock* RangeLocks::find_own_conflict(LockOwner owner, const RangeLock& lock) const {
    for (const auto& [other, holder] : holders_) {
        if (other == owner) continue;
        for (const RangeLock& range : holder.ranges) {
            if (overlap(range, lock) && (range.type == F_WRLCK || lock.type == F_WRLCK)) return &range;
        }
    }
    return nullptr;
}

RangeLock RangeLocks::find_conflict(const Fd& file, LockOwner owner, const RangeLock& lock) const {
    if (const RangeLock* own = find_own_conflict(owner, lock)) return *own;
    return find_on_host(file_ ? *file_ : file, lock);
}

bool RangeLocks::is_locked_elsewhere() const {
    return file_ && find_on_host(*file_, whole_file).type != F_UNLCK;
}

// A reader's file stays read-only for as long as it can: opening for writing would copy it up on
// overlayfs, and keep the host from running it.
void RangeLocks::open(const File& file, bool writable) {
    if (file_ && (writable_ || !writable)) return;
    writable = writable || file.writable;
    Descriptor opened = file.reopen(writable ? O_RDWR : O_RDONLY);
    for (const Held& lock : held()) {
        if (!apply(*opened, lock.range)) refuse(ENOLCK);
    }
    file_ = std::move(opened);
    writable_ = writable;
}

bool RangeLocks::try_lock(const File& file, LockOwner owner, const RangeLock& lock) {
    const bool unlocks = lock.type == F_UNLCK;
    const auto found = holders_.find(owner);
    if (unlocks && found == holders_.end()) return true;
    if (!unlocks && find_own_conflict(owner, lock) != nullptr) return false;

    std::vector<RangeLock> ranges =
        found == holders_.end() ? after({}, lock) : after(found->second.ranges, lock);
    std::size_t count = ranges.size();
    for (const auto& [other, holder] : holders_) count += other == owner ? 0 : holder.ranges.size();
    if (count > most_ranges) refuse(ENOLCK);

    if (!unlocks && !widened_) {
        open(file, lock.type == F_WRLCK);
        if (!apply(*file_, lock)) return false;
    }
    if (ranges.empty()) {
        holders_.erase(owner);
    } else {
        holders_[owner] = {file.handle, std::move(ranges)};
    }
    if (unlocks) unlock_unheld(lock);
    return true;
}

void RangeLocks::release(LockOwner owner) {
    if (holders_.erase(owner) > 0) unlock_unheld(whole_file);
}

void RangeLocks::release(Handle handle) {
    std::erase_if(holders_, [&](const auto& item) { return item.second.handle == handle; });
    unlock_unheld(whole_file);
}

bool RangeLocks::try_widen(const File& file) {
    if (widened_) return true;
    open(file, true);
    widened_ = apply(*file_, whole_file);
    return widened_;
}

void RangeLocks::narrow() {
    if (!std::exchange(widened_, false)) return;
    for (const Held& lock : held()) weaken(*file_, lock.range);
    unlock_unheld(whole_file);
}

void RangeLocks::unlock_unheld(const RangeLock& within) {
    if (widened_) return;
    if (holders_.empty()) return file_.reset();
    std::vector<Held> kept = held();
    std::erase_if(kept, [&](const Held& lock) { return !overlap(lock.range, within); });
    std::ranges::sort(kept, {}, [](const Held& lock) { return lock.range.first; });
    std::int64_t first = within.first;
    for (const Held& lock : kept) {
        if (first < lock.range.first) weaken(*file_, {F_UNLCK, first, lock.range.first - 1});
        if (lock.range.last >= within.last) return;
        first = std::max(first, lock.range.last + 1);
    }
    weaken(*file_, {F_UNLCK, first, within.last});
}

}  // namespace runcell::fs
