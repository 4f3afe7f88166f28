#pragma once

#include "oci/spec.h"
#include "protocol/guest.h"

namespace runcell::guest {

// Points the spec's binds that other containers may have too at mounts of init's own, which all of them bind.
void use_shared_mounts(const protocol::CreateContainer& request, oci::Spec& spec);

}  // namespace runcell::guest
