// Starting a process inside a cgroup and a set of namespaces.
#pragma once

#include <functional>

#include "base/process.h"
#include "container/cgroup/cgroup.h"
#include "oci/namespaces.h"

namespace runcell::container {

struct Placement {
    const oci::Namespaces& namespaces;
    Cgroup& cgroup;

    // Run with the caller's own privileges, before any namespace is entered.
    std::function<void()> before_cgroup = [] {};
    std::function<void()> after_cgroup = [] {};
};

// `body` runs in a child of the caller, as root of its user namespace.
Child spawn_into(const Placement& placement, const std::function<int(Channel& parent)>& body);

// Paths to every namespace of `process` that the caller is not in.
oci::Namespaces namespaces_of(const Process& process);

bool is_own_namespace(const oci::JoinedNamespace& joined);

}  // namespace runcell::container
