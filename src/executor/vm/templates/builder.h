#pragma once

#include "base/fd.h"
#include "executor/vm/plan/sizing.h"
#include "executor/vm/vm_settings.h"

namespace runcell::executor::vm {

// Boots a guest that belongs to no container, in a child, and saves it once it is idle.
// Throws GuestFailed if the fault is the guest's.
void build_template(const VmSettings& settings, const VmSize& size, const Fd& file);

}  // namespace runcell::executor::vm
