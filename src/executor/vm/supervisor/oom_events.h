// Engines learn of an OOM kill from the container's cgroup on the host, where one inside a guest leaves no
// trace. So for each, the host's kernel is made to kill a process there that exists only for that.
#pragma once

#include "executor/executor.h"

namespace runcell::executor::vm {

inline constexpr const char* oom_file = "oom";  // A byte for each kill that the guest has reported.

struct VmMemory {  // Together, the most that the cgroup needs if it has no limit.
    std::uint64_t guest = 0, overhead = 0;
};

// Leaves a process that repeats a kill whenever bytes come from the stand-in. That process closes the socket,
// with its work done, at the end of input. A kill can take seconds, which the supervisor does not have.
void repeat_oom_kills(const Subject& subject, const VmMemory& memory, const Fd& stand_in);

// While the result is open, nobody else changes the cgroup's memory limit or overruns it.
Fd lock_memory_limit(const Fd& state_folder);

}  // namespace runcell::executor::vm
