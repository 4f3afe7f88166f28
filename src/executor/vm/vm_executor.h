#pragma once

#include <memory>

#include "executor/executor.h"
#include "executor/vm/vm_settings.h"

namespace runcell::executor {

// Runs the workload in a microVM of its own. For an existing container, `recorded` is what to_json gave.
std::unique_ptr<Executor> make_vm_executor(const vm::VmSettings& settings, const Field& recorded);

}  // namespace runcell::executor
