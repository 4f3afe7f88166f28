#pragma once

#include "oci/spec.h"
#include "protocol/guest.h"

namespace runcell::guest {

// Points the spec's binds that other containers may have too at mounts of init's own, which all of them bind.
void use_shared_mounts(const protocol::CreateContainer& request, oci::Spec& spec);

// Changes where the topmost bind from the export at this destination comes from.
void redirect_bind(oci::Spec& spec, const std::string& destination, const std::string& root,
                   const std::string& path);

}  // namespace runcell::guest
