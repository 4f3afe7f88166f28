#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/channel.h"
#include "container/seccomp_filter.h"
#include "oci/spec.h"

namespace runcell::container {

struct Workload {
    const oci::Process& process;
    const SeccompFilter& seccomp;
    std::optional<unsigned long> personality;
    std::string keyring;  // The container's id; empty to keep the caller's session keyring.

    // The descriptors that become its 0, 1, 2 and so on. A terminal replaces the first three.
    std::vector<int> descriptors;

    // For a container's first process only.
    bool owns_console = false;
    std::span<const oci::Hook> start_hooks;
    int start_listener = -1;

    std::optional<oci::MemoryPolicy> memory_policy;
};

// Turns a process that stands inside a container into the workload, by way of protocol/start.h.
// Returns an exit status only if the command did not run.
int become_workload(const Workload& workload, Channel& parent, Fd proc);

}  // namespace runcell::container
