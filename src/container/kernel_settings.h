// What a container's network, uts and ipc namespaces start with.
#pragma once

#include "base/fd.h"
#include "oci/spec.h"

namespace runcell::container {

// A path can name the very namespace that the runtime is in. Its sysctls and names are the host's.
void refuse_changes_to_host(const oci::Spec& spec);

void apply_kernel_settings(const oci::Spec& spec, const Fd& proc);  // Names and sysctls.
void bring_up_loopback();

}  // namespace runcell::container
