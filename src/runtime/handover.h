// What the runtime passes to its caller, and to a process at the start barrier, as the process begins.
#pragma once

#include <string>

#include "base/channel.h"
#include "base/process.h"
#include "oci/seccomp.h"
#include "oci/state.h"

namespace runcell::runtime {

// How the caller of create, run or exec wants the process.
struct Handover {
    bool detach = false;
    std::string console_socket;
    std::string pid_file;
    std::string pidfd_socket;
    int preserved_descriptors = 0;

    // Refuses a combination that cannot work, before anything is started.
    void check(bool terminal) const;

    void send_terminal(const Fd& master) const;
    void announce(const Process& process) const;  // In the pid file and on the pidfd socket.
};

// Lets the process `pid` run its command, and returns once it does.
void release_process(Channel& waiting, const oci::State& state, pid_t pid,
                     const oci::SeccompListener& listener);

}  // namespace runcell::runtime
