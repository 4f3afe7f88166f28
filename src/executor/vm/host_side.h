// The half of a container that is built on the host: the namespaces that engines look at, and the
// file tree that is exported to the guest.
#pragma once

#include "fs/authority.h"
#include "oci/spec.h"

namespace runcell::executor::vm {

// Refuses, by name, what a VM cannot honour.
void check_suits_vm(const oci::Spec& spec);

oci::Spec host_side_spec(oci::Spec spec);

// A bind with no options keeps its source's, which a guest cannot see. This spells them out for it.
Json with_inherited_options(Json config, const oci::Spec& spec);

// The most that a process could do to files, whatever the guest's kernel claims for it.
fs::Authority authority_of(const oci::Process& process);

}  // namespace runcell::executor::vm
