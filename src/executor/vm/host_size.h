#pragma once

#include <sys/types.h>

#include "executor/vm/plan/sizing.h"

namespace runcell::executor::vm {

HostSize size_of_host();
HostSize size_allowed_to(pid_t process);  // With only the CPUs on which it may run.

}  // namespace runcell::executor::vm
