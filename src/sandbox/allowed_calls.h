// The system calls that each kind of thread on a VM's host side may make. Any other kills its process.
#pragma once

#include "sandbox/allow_list.h"

namespace runcell::sandbox::allowed_calls {

AllowList monitor(bool uses_kvm);  // Its main thread: a thread can only narrow what it inherits.
AllowList vcpu_thread();
AllowList file_thread();
AllowList stand_in();
AllowList template_builder();
AllowList likeness();
AllowList router();
AllowList pager();
AllowList broker();
AllowList socket_relay();
AllowList network_relay();
AllowList secret_proxy();

}  // namespace runcell::sandbox::allowed_calls
