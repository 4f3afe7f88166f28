// A container's first process, from the fork until it stands inside the finished container.
//
//     parent                          child
//     Init(...)                       cgroup, namespaces
//     wait_for_mounts()  <-- source?  mounts, devices
//                        <-- mounted
//     (the runtime's hooks)
//     proceed(state)     --> state    createContainer hooks, sysctls, names, masks, pivot_root
//                                     inside(...)
#pragma once

#include <functional>

#include "base/process.h"
#include "container/cgroup/cgroup.h"
#include "oci/spec.h"

namespace runcell::container {

struct InitOptions {
    bool no_pivot = false;
    bool populate_dev = true;
    std::function<Fd(const oci::Mount&)>
        staged_mount;  // Gives the detached mount that serves it, on the host.
};

// `proc` is the runtime's own /proc, which nothing in the container can have replaced.
using Inside = std::function<int(Channel& parent, Fd proc)>;

class Init {
public:
    Init(const oci::Spec& spec, Cgroup& cgroup, const InitOptions& options, const Inside& inside);

    void wait_for_mounts();
    void proceed(const std::string& state) const;

    Child& child() { return child_; }

private:
    const oci::Spec& spec_;
    Child child_;
};

// Starts a further process in the container whose first process is `first`.
Child join_container(const Process& first, Cgroup& cgroup, const oci::Process& process, const Inside& inside);

}  // namespace runcell::container
