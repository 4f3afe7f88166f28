#pragma once

#include <functional>
#include <map>
#include <vector>

#include "base/archive.h"
#include "fs/descriptor_budget.h"
#include "fs/file_system.h"

namespace runcell::fs {

// The guest's POSIX and open-file locks on one file. Conflicts among its owners are settled here, and
// the host sees their union, as the open-file locks of one descriptor.
class RangeLocks {
public:
    struct File {
        Handle handle;
        bool writable;
        std::function<Descriptor(int flags)> reopen;
    };

    struct Held {
        LockOwner owner{};
        Handle handle{};
        RangeLock range;

        void persist(Archive& archive) { archive(owner, handle, range.type, range.first, range.last); }
    };

    bool empty() const { return holders_.empty(); }
    std::vector<Held> held() const;

    // `file` is for asking the host while nothing is held.
    RangeLock find_conflict(const Fd& file, LockOwner owner, const RangeLock& lock) const;
    bool is_locked_elsewhere() const;  // Known only while something is held.

    bool try_lock(const File& file, LockOwner owner, const RangeLock& lock);
    void release(LockOwner owner);
    void release(Handle handle);  // The locks of each owner that last used this handle.

    // From one of these to the other the host sees a write lock on the whole file, whatever is held.
    bool try_widen(const File& file);
    void narrow();
    bool widened() const { return widened_; }

private:
    struct Holder {
        Handle handle{};
        std::vector<RangeLock> ranges;
    };

    const RangeLock* find_own_conflict(LockOwner owner, const RangeLock& lock) const;
    void open(const File& file, bool writable);
    void unlock_unheld(const RangeLock& within);

    std::map<LockOwner, Holder> holders_;
    Descriptor file_;
    bool writable_ = false, widened_ = false;
};

}  // namespace runcell::fs
