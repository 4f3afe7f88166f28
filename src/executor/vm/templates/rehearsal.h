#pragma once

#include "executor/vm/plan/sizing.h"
#include "vmm/kvm/touched_pages.h"

namespace runcell::executor::vm {

// Resumes the template, runs a container that is nobody's in it, and throws that VM away.
vmm::kvm::TouchedPages rehearse_start(const VmSettings& settings, const VmSize& size,
                                      const Fd& saved_machine);

}  // namespace runcell::executor::vm
