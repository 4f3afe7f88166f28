#pragma once

#include "base/process.h"
#include "net/policy/policy.h"

namespace runcell::executor {

// Joins the policy's `localhost` ports in the network namespace of `first` to the host's, until that ends.
void relay_localhost(const net::Policy& policy, const Process& first);

}  // namespace runcell::executor
