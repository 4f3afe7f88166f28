// A host process that stands for one guest process: it holds its streams, relays its signals and
// exits with its status. To the runtime it looks like any process at the start barrier.
#pragma once

#include "base/channel.h"
#include "executor/vm/stand_in/host_streams.h"

namespace runcell::executor::vm {

struct StandInPlan {
    Channel& guest;  // The process's connection. The runtime uses it until it sends Done.
    HostStreams& streams;
    const Fd& terminal;  // The slave of a terminal on the host, or none.

    // For a container's first process only.
    int start_listener = -1;
    int exit_file = -1;
    int oom_file = -1;
    int oom_socket = -1;      // A byte for each kill, to the supervisor.
    int network_socket = -1;  // For SyncNetwork: engines may fill the namespace between `create` and `start`.
    int export_socket = -1;   // See AddExport.
    int exported_mounts = -1;        // Only kept open.
    bool guest_needs_state = false;  // For its hooks. It has the annotations and the bundle's path.
};

// Runs inside the container's root, which the guest can write: it opens no file and runs no program.
[[noreturn]] void stand_in(const StandInPlan& plan, Channel& parent);

}  // namespace runcell::executor::vm
