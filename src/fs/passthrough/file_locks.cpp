#include "fs/passthrough/file_locks.h"

#include <sys/file.h>

#include "base/error.h"

namespace runcell::fs {

short FileLocks::flock_of(Handle handle) const {
    const auto found = flocks_.find(handle);
    return found == flocks_.end() ? short{F_UNLCK} : found->second;
}

bool FileLocks::try_lock_range(const RangeLocks::File& file, LockOwner owner, const RangeLock& lock) {
    if (lock.type == F_WRLCK && !file.writable) refuse(EBADF);
    if (lock.type != F_UNLCK && !mapped_.empty() && !ranges_.try_widen(file)) return false;
    return ranges_.try_lock(file, owner, lock);
}

bool FileLocks::try_flock(Handle handle, const Descriptor& file, short type) {
    flocks_.erase(handle);  // As in flock(2), the old lock goes first.
    const bool conflicts = !flocks_.empty() && (type == F_WRLCK || flocks_.begin()->second == F_WRLCK);
    if (type != F_UNLCK && !conflicts) {
        if (host_flock_ == F_UNLCK) flock_file_ = file;
        if (try_host_flock(mapped_.empty() ? type : short{F_WRLCK})) flocks_[handle] = type;
    }
    if (mapped_.empty() || host_flock_ == F_UNLCK) relax_flock();
    return flock_of(handle) == type;
}

bool FileLocks::try_map(const RangeLocks::File& file) {
    if (!file.writable) refuse(EBADF);
    if (mapped_.empty()) {
        const bool alone =
            (ranges_.empty() || ranges_.try_widen(file)) && (flocks_.empty() || try_host_flock(F_WRLCK));
        if (!alone) {
            written_back();
            return false;
        }
    }
    mapped_.insert(file.handle);
    return true;
}

// The guest writes back before it closes a file that it has mapped or called flock on.
void FileLocks::release(Handle handle) {
    ranges_.release(handle);
    if (mapped_.erase(handle) + flocks_.erase(handle) > 0) written_back();
}

bool FileLocks::has_just_become_exclusive() {
    return is_exclusive() && !std::exchange(known_exclusive_, true);
}

bool FileLocks::awaits_write_back() const {
    return (ranges_.widened() && ranges_.empty()) || (host_flock_ != F_UNLCK && flocks_.empty());
}

void FileLocks::written_back() {
    if (mapped_.empty() || ranges_.empty()) ranges_.narrow();
    if (mapped_.empty() || flocks_.empty()) relax_flock();
    if (!is_exclusive()) known_exclusive_ = false;
}

bool FileLocks::try_host_flock(short type) {
    if (type == host_flock_) return true;
    const int operation = type == F_WRLCK ? LOCK_EX : type == F_RDLCK ? LOCK_SH : LOCK_UN;
    const int result = ::flock(flock_file_->get(), operation | LOCK_NB);
    if (result < 0 && errno != EWOULDBLOCK && type != F_UNLCK) check(result, "lock a file");
    host_flock_ = result == 0 ? type : short{F_UNLCK};
    return result == 0;
}

// Also takes back a shared lock that was lost in trying for an exclusive one.
void FileLocks::relax_flock() {
    try_host_flock(flocks_.empty() ? short{F_UNLCK} : flocks_.begin()->second);
    if (flocks_.empty()) flock_file_.reset();
}

}  // namespace runcell::fs
