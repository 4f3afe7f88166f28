// The rule `localhost:PORT`: that TCP port of the host's, at the same address inside.
#pragma once

#include <set>

#include "net/endpoint.h"
#include "net/policy/policy.h"

namespace runcell::net {

// Refuses a rule that names a loopback which the container could never reach.
void check_loopback_rules(const Policy& policy, bool host_network);

std::set<std::uint16_t> localhost_ports(const Policy& policy);  // Those allowed, and not denied.

// Programs disagree on which of the two addresses the name means, so both are served and both are tried.
std::array<Endpoint, 2> localhost_endpoints(std::uint16_t port);
Fd dial_localhost(std::uint16_t port);  // Empty on failure.

}  // namespace runcell::net
