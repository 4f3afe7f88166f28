// Checks of a spec against this host, made before anything is started.
#pragma once

#include "container/seccomp_filter.h"
#include "oci/spec.h"
#include "runtime/settings.h"

namespace runcell::runtime {

void check_process(const oci::Process& process, const oci::IdMappings& ids);

// Also replaces the spec's root by its real path.
void check_spec(oci::Spec& spec);

container::SeccompFilter seccomp_filter_for(const oci::Spec& spec, const Settings& settings);

}  // namespace runcell::runtime
