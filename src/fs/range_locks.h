#pragma once

#include <functional>
#include <map>
#include <vector>

#include "base/archive.h"
#include "fs/descriptor_budget.h"
#include "fs/file_system.h"

namespace runcell::fs {

// The guest's POSIX locks, held on the host. A process has one set of those for each file, so each of
// the guest's owners gets an open file of its own and takes open-file locks on that.
class RangeLocks {
public:
    struct File {
        NodeId node;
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

    std::vector<Held> held_on(NodeId node) const;
    bool try_lock(const File& file, LockOwner owner, const RangeLock& lock);
    RangeLock find_conflict(NodeId node, const Fd& file, LockOwner owner, const RangeLock& lock) const;

    void release(NodeId node, LockOwner owner);
    void release(NodeId node, Handle handle);  // The locks of each owner that last used this handle.

private:
    struct Holder {
        Descriptor file;
        Handle handle;
        bool writable;
        std::vector<RangeLock> ranges;  // To carry over to a writable file, or into a checkpoint.
    };

    std::map<std::pair<NodeId, LockOwner>, Holder> holders_;
};

}  // namespace runcell::fs
