// Counts the files that a workload writes to a tmpfs of the host's against its memory limit, as runc would.
// The host charges them to the VM's cgroup, and would kill the whole VM. So the guest is told to make do with
// that much less, and a write that the cgroup has no room for is refused.
#pragma once

#include <atomic>
#include <mutex>

#include "base/async_channel.h"
#include "container/cgroup/cgroup.h"
#include "executor/vm/budget_file.h"
#include "fs/memory_account.h"
#include "protocol/guest.h"

namespace runcell::executor::vm {

class TmpfsAccount final : public fs::MemoryAccount {
public:
    struct Terms {
        const BudgetFile& budget;
        std::optional<std::uint64_t> pod_limit;  // For a cgroup that has no limit of its own.
        std::function<std::uint64_t()> guest_ram_in_tmpfs;
        std::function<void(Fd stream)> connect_to_guest;
    };

    // Opens all that it will need.
    TmpfsAccount(EventLoop& loop, const container::Cgroup& cgroup, Terms terms);

    void charge(const Growth& growth) override;
    void refund() override;

private:
    struct Reading {
        std::uint64_t limit = 0;  // The workload's.
        std::uint64_t files = 0;
        std::uint64_t room = 0;  // In the cgroup.

        // The cgroup is read again after this much has been written.
        std::uint64_t step() const;
    };

    std::optional<Reading> measure();  // Nothing if there is no limit.
    void tell_guest(const std::optional<Reading>& now, std::uint64_t more = 0, bool urgent = false);
    void hear_guest(const protocol::MemoryReport& report);

    const Terms terms_;
    Fd limit_file_, usage_file_, stat_file_;
    Fd to_guest_, far_end_;  // Any file thread may write to the first.
    AsyncChannel reports_;
    EventLoop::Watch far_end_watch_;

    std::mutex mutex_;
    std::uint64_t allowance_;                  // What may be written before the next reading.
    std::uint64_t peak_usage_ = 0, step_ = 0;  // Since the last reading.
    bool is_overdrawn_ = false;
    std::atomic<std::uint64_t> told_ = 0;
};

}  // namespace runcell::executor::vm
