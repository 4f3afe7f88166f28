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

// The total of its members' limits, for the sandbox of a pod that has none of its own.
std::optional<std::uint64_t> pod_memory_limit(const oci::Spec& spec);

using Annotations = std::map<std::string, std::string>;

// Refuses a size that would cost the host more than a fixed amount beyond this memory limit.
void check_annotation_allowed(const Annotations& annotations, std::uint64_t limit,
                              const VmSettings& settings);

VmSize size_for(const oci::Spec& spec, const VmSettings& settings);

// Refuses limits that a running VM of this size cannot reach.
void check_fits(const oci::Resources& resources, const VmSize& size,
                std::optional<std::uint64_t> period_in_force);

// What the host's cgroup allows beyond the workload's memory limit, and the part of that which is kept for
// the host's kernel and its cache. In bytes.
std::uint64_t host_overhead(const VmSize& size, Accelerator accelerator);
std::uint64_t host_reserve(const VmSize& size);

// How many files the host watches at once. Each takes over a kilobyte of the overhead.
std::size_t watched_files(const VmSize& size);

// For the VM as a whole. Device and pid rules bind the workload, in the guest, and not the monitor.
oci::Resources host_resources(oci::Resources resources, const VmSize& size, Accelerator accelerator);

// For a container that joins another's VM, and so has only its stand-ins on the host.
oci::Resources member_host_resources(const oci::Resources& resources);
inline constexpr std::uint64_t member_host_memory =
    32 * mebibyte;  // Small, as an OOM report must overrun it.

}  // namespace runcell::executor::vm
