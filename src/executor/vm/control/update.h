// Changing the limits of a container in a VM. Some hold in the guest and some on the host; they change on
// both sides or on neither.
#pragma once

#include "executor/executor.h"
#include "executor/vm/control/guest_link.h"
#include "executor/vm/plan/sizing.h"

namespace runcell::executor::vm {

struct Update {
    const Subject& subject;
    const GuestLink& link;
    const Json& resources;  // As in a config.
    oci::Resources on_host;
    std::optional<VmSize> own_vm;  // Absent for a pod's member, whose memory the host does not hold apart.
    std::function<bool()> is_vm_paused;
};

void apply_update(const Update& update);

}  // namespace runcell::executor::vm
