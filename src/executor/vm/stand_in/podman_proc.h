#pragma once

#include "base/fd.h"
#include "oci/spec.h"

namespace runcell::executor::vm {

// `podman top` reads /proc in the container's mount namespace, but the export must not lead there. So a
// stand-in of Podman's moves to a copy of its namespace that has one. The result keeps the original alive.
Fd show_processes_to_podman(const oci::Spec& spec, const Fd& proc);

}  // namespace runcell::executor::vm
