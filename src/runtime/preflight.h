// Checks of a spec against this host, made before anything is started.
#pragma once

#include "container/seccomp_filter.h"
#include "oci/spec.h"
#include "settings/settings.h"

namespace runcell::runtime {

void check_process(const oci::Process& process, const oci::IdMappings& ids);

// Also replaces the spec's root by its real path.
void check_spec(oci::Spec& spec);

// runc takes a destination that is spelt as a path on the host, below root.path, to mean that place.
// The config is changed too, since a guest reads it and does not know where the root lies.
void strip_root_from_destinations(oci::Spec& spec, Json& config);

container::SeccompFilter seccomp_filter_for(const oci::Spec& spec, const Settings& settings);

}  // namespace runcell::runtime
