#pragma once

#include "executor/executor.h"
#include "executor/vm/vm_settings.h"

namespace runcell::executor::vm {

// It borrows the settings.
std::unique_ptr<Launcher> make_vm_launcher(const VmSettings& settings);

}  // namespace runcell::executor::vm
