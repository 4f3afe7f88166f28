// Stopping a container in a VM, for a while or for good. The guest goes first, since pages that were written
// through a shared mapping are only in its memory. The host's freezer and SIGKILL hold whatever it does.
#pragma once

#include "executor/executor.h"
#include "executor/vm/control/guest_link.h"

namespace runcell::executor::vm {

// Leaves the cgroup frozen when it goes, even if this process is killed first.
class FreezeOnExit {
public:
    explicit FreezeOnExit(const container::Cgroup& cgroup);
    FreezeOnExit(const FreezeOnExit&) = delete;
    ~FreezeOnExit();

    void freeze();  // Now, with the error if it fails.
    void cancel();

private:
    const container::Cgroup& cgroup_;
    Child guard_;
};

void pause_vm(const Subject& subject, std::chrono::seconds guest_timeout);
void resume_vm(const Subject& subject, std::chrono::seconds guest_timeout);

// These two leave the VM running. If it is paused, the guest acts when it is resumed.
void pause_member(const Subject& subject, std::chrono::seconds guest_timeout,
                  const std::function<bool()>& is_vm_paused);
void resume_member(const Subject& subject, std::chrono::seconds guest_timeout,
                   const std::function<bool()>& is_vm_paused);

// Thaws the container's cgroup if it is paused.
void kill_through_guest(const Subject& subject, const Process& stand_in, bool all,
                        std::chrono::seconds guest_timeout);

}  // namespace runcell::executor::vm
