// What a VM needs done from outside its container's cgroup, and how `create` hands that to the supervisor.
#pragma once

#include "base/socket.h"
#include "executor/vm/monitor/monitor.h"
#include "executor/vm/network/relay.h"
#include "executor/vm/supervisor/oom_events.h"

namespace runcell::executor::vm {

// Made before the stand-in is, since it keeps one end of each.
struct SupervisorSockets {
    std::pair<Fd, Fd> oom = make_socket_pair();
    std::pair<Fd, Fd> network = make_socket_pair();  // For SyncNetwork.
};

// The second ends go. `monitor` is null for a container that joins a pod's VM.
void hand_over_duties(const Subject& subject, const Creation& creation, SupervisorSockets& sockets,
                      SpawnedMonitor* monitor, NetworkPlace place);

// `place` is none for such a container.
std::unique_ptr<Duties> take_up_vm_duties(const SupervisorContext& context, const VmMemory& memory,
                                          std::optional<NetworkPlace> place);

}  // namespace runcell::executor::vm
