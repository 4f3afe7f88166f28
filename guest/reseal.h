// What makes a clone of a checkpoint a machine of its own. Its workload is frozen meanwhile.
#pragma once

#include "base/process.h"
#include "oci/spec.h"
#include "protocol/guest.h"

namespace runcell::guest {

void check_can_reseal();

// Randomness, the clock, the boot id, and the names and machine id of the container that `first` is in.
void reseal(const protocol::ResumeContainer& request, const oci::Spec& spec, const Process& first);

}  // namespace runcell::guest
