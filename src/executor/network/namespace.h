#pragma once

#include "base/process.h"
#include "oci/namespaces.h"

namespace runcell::executor {

// A container's, for helpers to enter. They can outlast its processes.
struct HeldNamespaces {
    explicit HeldNamespaces(const Process& first);

    Fd user, network;
};

bool is_runtimes_own(const oci::Namespaces& namespaces);

// Whether the container is in the runtime's network namespace or the host's, by omission or by path.
bool is_on_host_network(const oci::Namespaces& namespaces);

void enter_network_namespace(const HeldNamespaces& held);

// Runs `step` there, and leaves this process's namespaces and credentials as they were.
void visit_network_namespace(const HeldNamespaces& held, const std::function<void()>& step);

}  // namespace runcell::executor
