// How big a container's VM is.
#pragma once

#include "executor/vm/vm_settings.h"
#include "oci/spec.h"
#include "protocol/guest.h"

namespace runcell::executor::vm {

// The most that the guest can have. One that cannot grow has all of it from the start.
struct VmSize {
    std::uint64_t memory_mib = 0;
    unsigned cpus = 0;
    bool grows = false;

    std::uint64_t ram_bytes() const;  // The machine's, of which a guest that grows can use memory_mib.
};

struct HostSize {
    std::uint64_t memory_bytes = 0;
    unsigned cpus = 0;
};

std::optional<std::uint64_t> memory_limit(const oci::Resources& resources);  // In bytes.
std::uint64_t mib_needed_for(std::uint64_t limit);                           // With the guest's kernel.

// The total of its members' limits, for the sandbox of a pod that has none of its own.
std::optional<std::uint64_t> pod_memory_limit(const oci::Spec& spec);

using Annotations = std::map<std::string, std::string>;

VmSize size_for(const oci::Spec& spec, const VmSettings& settings, const HostSize& host);

// `allowed` has the CPUs on which the container may run.
protocol::MachineOffer offer_for(const oci::Spec& spec, const VmSettings& settings, const VmSize& size,
                                 const HostSize& allowed);

VmSize shown_at_first(const oci::Spec& spec, const VmSettings& settings, const VmSize& size,
                      const HostSize& host);

// Whether these limits change how many CPUs the guest is offered.
bool changes_cpu_offer(const oci::Resources& resources, const Annotations& annotations);

// The rest is for a kernel that cannot grow.
VmSize fixed_size_for(const oci::Spec& spec, const VmSettings& settings, const HostSize& host);

// Refuses a size that would cost the host more than a fixed amount beyond this memory limit.
void check_annotation_allowed(const Annotations& annotations, std::uint64_t limit,
                              const VmSettings& settings);

// Refuses limits that a running VM of this size cannot reach.
void check_fits(const oci::Resources& resources, const VmSize& size,
                std::optional<std::uint64_t> period_in_force);

}  // namespace runcell::executor::vm
