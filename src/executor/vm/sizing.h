// How big a container's VM is, and what the host's cgroup allows it.
#pragma once

#include "executor/vm/vm_settings.h"
#include "oci/spec.h"

namespace runcell::executor::vm {

struct VmSize {
    std::uint64_t memory_mib = 0;
    unsigned cpus = 0;
};

std::optional<std::uint64_t> memory_limit(const oci::Resources& resources);  // In bytes.

VmSize size_for(const oci::Spec& spec, const VmSettings& settings);

// Refuses limits that a running VM of this size cannot reach.
void check_fits(const oci::Resources& resources, const VmSize& size,
                std::optional<std::uint64_t> period_in_force);

// For the VM as a whole. Device and pid rules bind the workload, in the guest, and not the monitor.
oci::Resources host_resources(oci::Resources resources, const VmSize& size, Accelerator accelerator);

// For a container that joins another's VM, and so has only its stand-ins on the host.
oci::Resources member_host_resources(const oci::Resources& resources);

}  // namespace runcell::executor::vm
