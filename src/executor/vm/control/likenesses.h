// An engine lists a container's processes by giving host pids to the host's ps. So for a moment each process
// of the guest's gets a likeness on the host: a process with its command line and its user, which only waits.
#pragma once

#include "executor/executor.h"
#include "protocol/guest.h"

namespace runcell::executor::vm {

// Returns their pids, after that of the stand-in, which is the likeness of the first process.
std::vector<pid_t> make_likenesses(const Subject& subject, const Process& stand_in,
                                   const std::vector<protocol::ProcessEntry>& processes);

}  // namespace runcell::executor::vm
