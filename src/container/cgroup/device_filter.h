// Device rules on cgroup v2, where they take the form of an eBPF program.
#pragma once

#include <linux/bpf.h>

#include "container/cgroup/device_rules.h"

namespace runcell::cgroup {

// Takes a bpf_cgroup_dev_ctx, and returns 1 to allow or 0 to deny.
std::vector<bpf_insn> compile_device_filter(const DevicePolicy& policy);

// Replaces a filter that an earlier call attached, and leaves other people's alone.
void attach_device_filter(const DevicePolicy& policy, const std::string& folder);

}  // namespace runcell::cgroup
