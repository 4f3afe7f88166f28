#pragma once

#include <map>
#include <set>

#include "fs/passthrough/range_locks.h"

namespace runcell::fs {

// The guest's locks on one file, held on the host.
//
// A page that the guest maps is a copy, which the host's programs and other guests cannot share. Those
// that would, as databases do, all lock the file too. So while the guest has a writable shared mapping,
// any lock of its own is an exclusive one of the whole file to everyone else. That lock outlasts the
// guest's last, until the guest has written its pages back.
class FileLocks {
public:
    RangeLocks& ranges() { return ranges_; }
    short flock_of(Handle handle) const;
    bool is_mapped(Handle handle) const { return mapped_.contains(handle); }

    bool try_lock_range(const RangeLocks::File& file, LockOwner owner, const RangeLock& lock);
    bool try_flock(Handle handle, const Descriptor& file, short type);
    bool try_map(const RangeLocks::File& file);
    void release(Handle handle);

    bool is_exclusive() const { return ranges_.widened() || (!mapped_.empty() && host_flock_ == F_WRLCK); }
    bool has_just_become_exclusive();  // True once each time.
    bool awaits_write_back() const;
    void written_back();

private:
    bool try_host_flock(short type);
    void relax_flock();

    RangeLocks ranges_;
    std::set<Handle> mapped_;
    std::map<Handle, short> flocks_;
    Descriptor flock_file_;  // The first holder's, which may be closed by now.
    short host_flock_ = F_UNLCK;
    bool known_exclusive_ = false;
};

}  // namespace runcell::fs
