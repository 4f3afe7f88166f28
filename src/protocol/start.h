// The pause between `create` and `start`. A process that is ready to run waits here.
//
//     creator                         process
//                     <-- Ready       (with the terminal's master, if it has one)
//     records it      --> Done        it ends by itself if its creator dies before this
//     starter         --> Start       on a new connection if it has a listener, else on the same one
//                     <-- a failure, or the end of the connection once the command runs
#pragma once

#include <string>

#include "base/channel.h"

namespace runcell::protocol {

struct Ready {};

inline void await_ready(Channel& process) {
    if (!process.receive_unless_closed<Ready>())
        fail("the container's process was killed while it was being set up");
}

struct Start {
    std::string state;  // For startContainer hooks.

    void persist(Archive& archive) { archive(state); }
};

// Sent while starting, with the descriptor, by a process whose seccomp filter notifies. It awaits Done.
struct SeccompListener {};

}  // namespace runcell::protocol
