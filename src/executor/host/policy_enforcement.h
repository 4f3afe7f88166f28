// A network policy on the host executor. A container with a namespace of its own is filtered there. One that
// asked for the host's network gets a namespace instead, whose only way out is a filtered uplink.
#pragma once

#include "executor/executor.h"

namespace runcell::executor {

// The spec to run under a policy. Refuses one that could get round it.
oci::Spec policed(oci::Spec spec);
void check_can_be_policed(const oci::Process& process);

// Returns once the policy holds. `asked` is the spec as it was given.
void enforce_policy(const oci::Spec& asked, const Subject& subject, const Creation& creation,
                    const Process& first);

}  // namespace runcell::executor
