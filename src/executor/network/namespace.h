#pragma once

#include "base/process.h"
#include "oci/namespaces.h"

namespace runcell::executor {

bool is_runtimes_own(const oci::Namespaces& namespaces);

// Whether the container is in the runtime's network namespace or the host's, by omission or by path.
bool is_on_host_network(const oci::Namespaces& namespaces);

void enter_network_namespace(const Process& first);

}  // namespace runcell::executor
