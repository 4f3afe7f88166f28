// What a container's state.json says of its VM, under "executor". docs/formats.md has the keys.
#pragma once

#include "executor/vm/plan/sizing.h"
#include "executor/vm/vm_settings.h"

namespace runcell::executor::vm {

struct VmState {
    struct First {
        std::string id;
        Json cgroup;
    };

    static VmState from_json(const Field& stored);
    Json to_json() const;

    Accelerator accelerator = Accelerator::kvm;
    VmSize size;
    std::chrono::seconds guest_timeout{};
    std::string firmware;        // As name_firmware gives it.
    VmSize shown;                // To the first container, when it was created.
    std::optional<First> first;  // The container that started the VM, if this one is a member of its pod.
    bool is_labelled = false;    // For SELinux.
};

}  // namespace runcell::executor::vm
