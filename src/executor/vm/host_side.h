// The half of a container that is built on the host: the namespaces that engines look at, and the
// file tree that is exported to the guest.
#pragma once

#include "base/fd.h"
#include "fs/authority.h"
#include "oci/spec.h"

namespace runcell::executor::vm {

// Refuses, by name, what a VM cannot honour.
void check_suits_vm(const oci::Spec& spec, bool joins_vm);

oci::Spec host_side_spec(oci::Spec spec);

// `podman top` reads /proc in the container's mount namespace, but the export must not lead there. So a
// stand-in of Podman's moves to a copy of its namespace that has one. The result keeps the original alive.
Fd show_processes_to_podman(const oci::Spec& spec, const Fd& proc);

// A bind with no options keeps its source's, which a guest cannot see. This spells them out for it.
Json with_inherited_options(Json config, const oci::Spec& spec);

// The most that a process could do to files, whatever the guest's kernel claims for it.
fs::Authority authority_of(const oci::Process& process);

}  // namespace runcell::executor::vm
