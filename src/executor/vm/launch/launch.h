// Starting a process in a guest, with its stand-in on the host.
#pragma once

#include "executor/executor.h"
#include "executor/vm/control/guest_link.h"
#include "executor/vm/monitor/monitor.h"
#include "executor/vm/network/relay.h"

namespace runcell::executor::vm {

// Starts a VM, and the container's first process in it.
Pending launch_container(const MonitorPlan& plan, NetworkPlace place, const Subject& subject,
                         const Launch& launch, const Creation& creation);

// Starts the container's first process in a VM that is running.
Pending launch_member(GuestLink link, const Subject& subject, const Launch& launch, const Creation& creation);

Pending launch_process(GuestLink link, const Subject& subject, const Process& first, const Launch& launch,
                       const Json& document);

}  // namespace runcell::executor::vm
