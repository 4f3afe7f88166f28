// The rule `localhost:PORT`: that TCP port of the host's, at the same address inside.
#pragma once

#include <set>

#include "base/channel.h"
#include "net/endpoint.h"
#include "net/policy/destination_log.h"
#include "net/policy/policy.h"

namespace runcell::net {

// Refuses a rule that names a loopback which the container could never reach.
void check_loopback_rules(const Policy& policy, bool host_network);

std::set<std::uint16_t> localhost_ports(const Policy& policy);  // Those allowed, and not denied.

// Where a listener inside stands for something of the host's: those ports, and the proxy.
std::set<Endpoint> relayed_endpoints(const Policy& policy, const Endpoint& own_address);

// Programs disagree on which of the two addresses the name means, so both are served and both are tried.
std::array<Endpoint, 2> localhost_endpoints(std::uint16_t port);
Fd dial_localhost(std::uint16_t port);  // Empty on failure.

// The far end for one of the relayed endpoints. Empty on failure, or if the port is not among theirs.
Fd dial_relayed(const Policy& policy, std::uint16_t port, const Channel& proxy, DestinationLog& reached);

std::vector<Fd> listen_at_all(const std::set<Endpoint>& endpoints);  // But for IPv6's, if there is none.
std::vector<Fd> listen_on_localhost(std::uint16_t port);

}  // namespace runcell::net
