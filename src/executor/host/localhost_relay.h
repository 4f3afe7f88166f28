#pragma once

#include "base/process.h"
#include "net/policy/policy_filter.h"

namespace runcell::executor {

// Joins the policy's `localhost` ports in the network namespace of `first` to the host's, and its proxied
// hosts to the proxy, until that ends.
void relay_localhost(const net::PolicyFilterPlan& plan, const Process& first);

}  // namespace runcell::executor
