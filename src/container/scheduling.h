// A process's share of the machine: rlimits, OOM score, scheduler, I/O priority, processors and memory nodes.
#pragma once

#include "oci/spec.h"

namespace runcell::container {

// What needs the machine's own root, and so comes before any user namespace: the OOM score, and
// hard limits above the current ones.
void claim_privileged_limits(const oci::Process& process);

void apply_rlimits(const oci::Process& process);
void apply_priorities(const oci::Process& process);
void set_affinity(const std::vector<unsigned>& cpus);  // An empty list changes nothing.
void reset_affinity();  // To all that the cgroup allows, whatever the caller was pinned to.
void set_memory_policy(const oci::MemoryPolicy& policy);

}  // namespace runcell::container
