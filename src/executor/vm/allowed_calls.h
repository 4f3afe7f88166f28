// The system calls that each kind of thread on a VM's host side may make. Any other kills its process.
#pragma once

#include "executor/vm/allow_list.h"
#include "executor/vm/vm_settings.h"

namespace runcell::executor::vm::allowed_calls {

AllowList monitor(Accelerator accelerator);  // Its main thread: a thread can only narrow what it inherits.
AllowList vcpu_thread();
AllowList file_thread();
AllowList stand_in();
AllowList template_builder();
AllowList pager();
AllowList socket_relay();
AllowList network_keeper(bool host_network);

}  // namespace runcell::executor::vm::allowed_calls
