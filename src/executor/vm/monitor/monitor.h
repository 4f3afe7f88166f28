// The process that runs one VM and serves its devices.
#pragma once

#include "base/process.h"
#include "container/cgroup/cgroup.h"
#include "executor/vm/checkpoint/restoring.h"
#include "executor/vm/plan/budget.h"
#include "executor/vm/vm_settings.h"

namespace runcell::executor::vm {

struct MonitorPlan {
    const VmSettings& settings;
    Budget budget;            // Also has the accelerator and the size.
    const Fd& saved_machine;  // A template to resume, or none.
    const oci::Spec& spec;    // For the OOM score and the security labels.
    const std::optional<RestoreSource>& origin;
    std::optional<std::uint64_t> pod_memory_limit;
    bool is_rehearsal = false;
};

struct MonitorSockets {  // One end of each of its connections with the supervisor.
    Fd slow_to_close;    // The KVM machine and the fanotify group are sent here, and stay open, unread.
    Fd network_orders, network_relay, broker;
};

struct SpawnedMonitor {
    Child child;  // The channel is its first client. It must be sent an Owner.
    MonitorSockets supervisors_ends;
};

SpawnedMonitor spawn_monitor(const MonitorPlan& plan, const Fd& state_folder, container::Cgroup& cgroup);

}  // namespace runcell::executor::vm
