// What the host's cgroup allows a VM beyond its workload's memory limit.
#pragma once

#include "executor/vm/plan/sizing.h"

namespace runcell::executor::vm {

struct Budget {
    Accelerator accelerator;
    VmSize size;
    std::uint64_t
        memory_mib;  // The most that the guest has taken or may take. Its costs on the host follow that.

    // In bytes: all that is allowed beyond the limit, and the part of it for the host's kernel and its cache.
    std::uint64_t overhead() const;
    std::uint64_t reserve() const;

    // How many files the host watches at once. Each takes over a kilobyte of the overhead.
    std::size_t watched_files() const;
};

// A guest keeps its record of each page that it has taken, so a lower limit does not undo that cost.
Budget budget_for(Accelerator accelerator, const VmSize& size, std::optional<std::uint64_t> limit,
                  std::uint64_t taken_mib);

// For the VM as a whole. Device and pid rules bind the workload, in the guest, and not the monitor.
oci::Resources host_resources(oci::Resources resources, const Budget& budget);

// For a container that joins another's VM, and so has only its stand-ins on the host.
oci::Resources member_host_resources(const oci::Resources& resources);
inline constexpr std::uint64_t member_host_memory =
    32 * mebibyte;  // Small, as an OOM report must overrun it.

}  // namespace runcell::executor::vm
