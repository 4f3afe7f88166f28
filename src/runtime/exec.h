#pragma once

#include "runtime/container.h"
#include "runtime/handover.h"

namespace runcell::runtime {

struct ExecOptions {
    Json process;  // As in a config.
    Handover handover;
    std::vector<std::string> cgroups;
    bool ignore_paused = false;
};

// Returns the process's exit status, or 0 at once if it is detached.
int exec_process(const Settings& settings, Container& container, ExecOptions options);

}  // namespace runcell::runtime
