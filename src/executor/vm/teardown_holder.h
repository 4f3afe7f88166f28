// Destroying a KVM machine sleeps for about 10 ms, in whichever process lets go of it last. So that neither
// the container's cgroup nor a command waits for that, a process outside the cgroup lets go last.
#pragma once

#include "base/process.h"

namespace runcell::executor::vm {

// It ends just after `monitor`. Descriptors that are sent to `inbox`, unread, stay open until then.
Process spawn_teardown_holder(const Process& monitor, const Fd& inbox);

}  // namespace runcell::executor::vm
