// Reading the network namespace in which these objects were made.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "net/endpoint.h"
#include "net/netlink/netlink.h"

namespace runcell::net {

// A quick look, which opens nothing after the constructor.
class QuickSurvey {
public:
    QuickSurvey();

    // Whether there is more than a new namespace has: an interface, an address, a route, or a UDP socket,
    // which may be a resolver's.
    bool sees_anything() const;
    bool sees_udp_sockets() const;

private:
    netlink::Socket routes_{NETLINK_ROUTE};
    Fd socket_counts_;
};

struct Survey {
    protocol::NetworkState state;          // Its links have no tags yet, and it has no servers.
    std::vector<std::string> unsupported;  // A sentence for each thing that a guest cannot be given.
    bool has_headerless_link = false;      // Such as a tun. The state has a made-up Ethernet address for it.
};

Survey survey(const netlink::Socket& routes, const std::set<int>& ignored_links = {});

// Readable once a survey may give another result.
netlink::Socket watch_namespace();

// It listens on a port of its own choosing, to which a rule in the namespace sends queries.
Endpoint dockers_resolver();

// The DNS servers on the IPv4 loopback, from an open /proc/net/udp.
std::vector<protocol::Endpoint> find_resolvers(const Fd& udp_table);

}  // namespace runcell::net
