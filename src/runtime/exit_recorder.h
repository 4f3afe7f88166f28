// Keeps a host container's exit status for `wait`. The container must be an orphan that an engine can
// reap, so a process of ours is its parent only where nothing else can learn the status.
#pragma once

#include "base/channel.h"
#include "base/process.h"

namespace runcell::runtime {

// Whether a pidfd tells the exit status of a process that another has reaped: Linux 6.15 and later.
bool kernel_keeps_exit_status();

// Whether this program's parent adopts its orphans, as an engine does, and so can wait for the container.
bool caller_adopts_orphans();

// For the supervisor, which watches from the side. On an older kernel a quick reaper can beat it.
void record_exit(const Process& container, const Fd& exit_file);

// Tells `caller` Done, records the child's status without reaping it, and returns. When this process
// then exits, the zombie passes to whoever would have adopted the container.
void stay_as_parent(const Process& container, const Fd& exit_file, const Channel& caller);

}  // namespace runcell::runtime
