// What a launch must learn from the host about the things that a spec names.
#pragma once

#include "oci/spec.h"

namespace runcell::executor::vm {

// Refuses, by name, what a VM cannot honour.
void check_suits_vm(const oci::Spec& spec, bool joins_vm);

// For `--privileged`, an ordinary user's Podman binds each of the host's devices, where root's lists them.
void leave_out_host_devices(oci::Spec& spec, Json& config);

// A bind with no options keeps its source's, which a guest cannot see. This spells them out for it.
Json with_inherited_options(Json config, const oci::Spec& spec);

}  // namespace runcell::executor::vm
