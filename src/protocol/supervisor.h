// What a container's supervisor is told. Both ends are always of one release.
#pragma once

#include <string>
#include <variant>

#include "base/archive.h"
#include "base/phases.h"

namespace runcell::protocol {

// From the command that creates the container, in this order. It may send a failure in place of any.

// With its pidfd, and with the exit file if the supervisor is to write that.
struct FirstProcess {
    std::int32_t pid = 0;
};

// With the state folder, the FIFO that `delete` waits on, and the executor's own descriptors.
struct TakeUpDuties {
    std::string cgroup;  // JSON.

    void persist(Archive& archive) { archive(cgroup); }
};

struct Readiness {  // The container can be started. A deadline counts from here.
    std::int64_t wall_time_ns = 0;
    std::string isolation;  // JSON.
    phases::Spans phases;

    void persist(Archive& archive) { archive(wall_time_ns, isolation, phases); }
};

using SupervisorOrder = std::variant<FirstProcess, TakeUpDuties, Readiness>;

// From that command, and then from the stand-in at `start`. Answered with Done once the guest has all that
// the network namespace has, and would skip none of its rules.
struct SyncNetwork {};

}  // namespace runcell::protocol
