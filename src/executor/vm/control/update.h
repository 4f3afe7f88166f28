// Changing the limits of a container in a VM. Some hold in the guest and some on the host; they change on
// both sides or on neither.
#pragma once

#include "executor/executor.h"
#include "executor/vm/budget_file.h"
#include "executor/vm/control/guest_link.h"

namespace runcell::executor::vm {

struct Update {
    const Subject& subject;
    GuestLink link;
    const Json& resources;  // As in a config.
    std::function<bool()> is_vm_paused;
};

void update_vm(const Update& update, const BudgetFile& budget_file);  // For its first container.
void update_member(const Update& update);

}  // namespace runcell::executor::vm
