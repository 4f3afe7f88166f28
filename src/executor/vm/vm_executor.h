#pragma once

#include "executor/executor.h"
#include "executor/vm/vm_state.h"

namespace runcell::executor::vm {

std::unique_ptr<Executor> make_vm_executor(const VmSettings& settings, VmState state);

}  // namespace runcell::executor::vm
