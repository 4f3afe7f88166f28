#pragma once

#include <string>

#include "vmm/kvm/arch.h"

namespace runcell::vmm {

// What every guest boots with. Nothing about a container goes here: a booted machine suits any of them.
inline std::string kernel_arguments() {
    return format(
        "quiet"          // First, since the early console prints what has been logged as soon as it is named.
        "{} loglevel=3"  // Errors only: each character is an exit.
        " panic=-1"      // A panic ends the machine at once.
        " rcupdate.rcu_cpu_stall_suppress=1"  // A paused container is not a stalled one.
        " rcupdate.rcu_expedited=1"
        " dummy.numdummies=0"
        " percpu_alloc=page"  // Spares the guest from clearing 2 MiB for each vCPU.
        " page_reporting.page_reporting_order=6",
        kvm::arch::kernel_arguments);
}

}  // namespace runcell::vmm
