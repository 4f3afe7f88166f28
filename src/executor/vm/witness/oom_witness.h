// The process outside a container's cgroup that does two things which cannot be done from inside.
//
// Engines learn of an OOM kill from the container's cgroup on the host, where one inside a guest leaves no
// trace. The witness leaves one: it has the host's kernel kill a process there that exists only for that.
//
// Destroying a KVM machine sleeps for about 10 ms, in whichever process lets go of it last. So that neither
// the cgroup nor a command waits for that, the witness holds the machine until the monitor has ended.
#pragma once

#include "executor/executor.h"

namespace runcell::executor::vm {

inline constexpr const char* oom_file = "oom";  // A byte for each kill that the guest has reported.

struct WitnessPlan {
    const Subject& subject;
    std::uint64_t vm_memory = 0,
                  overhead = 0;  // Together, the most that the cgroup needs if it has no limit.
    const Process* monitor = nullptr;
    int machine_inbox = -1;  // Descriptors that are sent here stay open, unread.
};

// Bytes written to the result ask for a trace. The witness closes it, with its work done, at the end of
// input.
Fd spawn_oom_witness(const WitnessPlan& plan);

// While the result is open, nobody else changes the cgroup's memory limit or overruns it.
Fd lock_memory_limit(const Fd& state_folder);

}  // namespace runcell::executor::vm
