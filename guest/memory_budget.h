// The host gives the VM only the memory that its first container may have. All the containers share that, and
// so do the files that they write to a tmpfs of the host's.
#pragma once

#include "base/event_loop.h"
#include "container/cgroup/cgroup.h"
#include "protocol/messages.h"

namespace runcell::guest {

class MemoryBudget {
public:
    // `all` holds the containers' cgroups.
    MemoryBudget(EventLoop& loop, const container::Cgroup& all, const container::Cgroup& first);

    std::uint64_t first_limit() const;  // UINT64_MAX for none.

    // After a member has joined, or the first container's limit has changed.
    void enforce();
    void forget_host_files();  // In a clone.

private:
    void accept();
    void hear_monitor();
    void enforce_and_report(std::uint8_t flags);

    EventLoop& loop_;
    const container::Cgroup &all_, &first_;
    protocol::HostFiles files_;
    bool is_overdrawn_ = false;
    Fd listener_, monitor_, timer_;
    EventLoop::Watch listener_watch_, monitor_watch_, timer_watch_;
};

// The kernel reports free memory to the host only in large blocks.
void gather_free_memory();

}  // namespace runcell::guest
