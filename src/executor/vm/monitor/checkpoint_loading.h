// A checkpoint's machine, in the monitor that is to run it.
#pragma once

#include "executor/vm/checkpoint/restoring.h"
#include "snapshot/pager.h"
#include "vmm/kvm/machine.h"

namespace runcell::executor::vm {

// Fills `pager` if the memory needs one, which must then outlive it.
vmm::kvm::SavedMachine load_machine(const RestoreSource& origin, std::uint64_t room, const Fd& fault,
                                    std::optional<snapshot::Pager>& pager);

}  // namespace runcell::executor::vm
