// Pid 1 ignores every signal that it does not handle, which no ordinary command expects.
#pragma once

#include <functional>

#include "base/channel.h"

namespace runcell::container {

// Runs the command in a child. This process stays as pid 1: it closes `starter`, passes signals on, reaps
// orphans, and exits with the child's status. The signals of a terminal go to the child's process group.
[[noreturn]] void run_below_reaper(Channel& starter, const std::function<int()>& run_command);

}  // namespace runcell::container
