#pragma once

#include <string_view>

namespace runcell::vmm {

// What every guest boots with. Nothing about a container goes here: a booted machine suits any of them.
inline constexpr std::string_view kernel_arguments =
    "quiet "  // First, since the early console prints what has been logged as soon as it is named.
    "earlyprintk=serial,ttyS0,115200,keep loglevel=3 "  // Errors only: each character is an exit.
    "panic=-1 reboot=t "                                // A panic ends the machine at once.
    "no_timer_check tsc=reliable "
    "rcupdate.rcu_cpu_stall_suppress=1 "  // A paused container is not a stalled one.
    "rcupdate.rcu_expedited=1 "
    "dummy.numdummies=0 "
    "percpu_alloc=page "  // Spares the guest from clearing 2 MiB for each vCPU.
    "page_reporting.page_reporting_order=6";

}  // namespace runcell::vmm
