// A VM that several containers share lives until the last of them ends. Once its first container is deleted,
// or if it never had one, its state folder and its cgroup are a holder's: a stopped container that no engine
// knows, and that the VM's supervisor removes.
#pragma once

#include "container/cgroup/cgroup.h"
#include "runtime/stored_state.h"
#include "settings/settings.h"

namespace runcell::runtime {

bool is_vm_holder(std::string_view id);
std::string vm_holder_of(const ProcessMark& process);  // An id that this process alone would choose.

// Makes a cgroup with the same limits on memory and processors, and moves every process to it.
container::Cgroup move_vm(const container::Cgroup& from, const std::string& containers_path,
                          const std::string& holder);

// The first container of a pod that an engine made from namespaces alone, as CRI-O does. It starts the VM,
// never runs, and is killed when this object goes.
class PodSandbox {
public:
    PodSandbox(const Settings& settings, const Json& members_config);
    PodSandbox(const PodSandbox&) = delete;
    ~PodSandbox();

private:
    void remove_bundle() const noexcept;

    const Settings& settings_;
    const std::string id_, bundle_;
};

}  // namespace runcell::runtime
