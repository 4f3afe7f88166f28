// What both executors need to hold a container to a network policy.
#pragma once

#include "executor/executor.h"
#include "net/policy/policy_filter.h"

namespace runcell::executor {

// Starts the process that looks names up, and leaves the policy and the refusals in the state folder.
net::PolicyFilterPlan prepare_policy_filter(const Subject& subject, const Creation& creation,
                                            bool host_network);

Json policy_in_force(const Fd& state_folder);  // Null if there is none.
Json read_refusals(const Fd& state_folder);
Json read_reached(const Fd& state_folder);

}  // namespace runcell::executor
