// The host gives the VM only the memory that its first container may have. All the containers share that, and
// so do the files that they write to a tmpfs of the host's.
#pragma once

#include "base/async_channel.h"
#include "base/timer.h"
#include "container/cgroup/cgroup.h"
#include "protocol/guest.h"

namespace runcell::guest {

class MemoryBudget {
public:
    // `all` holds the containers' cgroups.
    MemoryBudget(EventLoop& loop, const container::Cgroup& all, const container::Cgroup& first);

    std::uint64_t first_limit() const;  // UINT64_MAX for none.

    // After a member has joined, or the first container's limit has changed. Says whether the processes hold
    // more than the files leave them.
    bool enforce();
    void forget_host_files();  // In a clone.

private:
    void accept();
    void review(bool look_again, bool urgent);

    const container::Cgroup &all_, &first_;
    protocol::HostFiles files_;
    Fd listener_;
    EventLoop::Watch listener_watch_;
    AsyncChannel monitor_;
    Timer timer_;
};

// The kernel reports free memory to the host only in large blocks.
void gather_free_memory();

}  // namespace runcell::guest
