// The half of a container that is built on the host: the namespaces that engines look at, and the
// file tree that is exported to the guest.
#pragma once

#include "fs/authority.h"
#include "oci/spec.h"

namespace runcell::executor::vm {

oci::Spec host_side_spec(oci::Spec spec);

// Whether a pod's containers can have this bind as one mount in the guest.
// Not one that looks different in this container than in another, or through which a guest could get
// under what covers a part of it.
bool can_be_shared(const oci::Spec& spec, std::vector<oci::Mount>::const_iterator mount);

// The most that a process could do to files, whatever the guest's kernel claims for it.
fs::Authority authority_of(const oci::Process& process);

}  // namespace runcell::executor::vm
