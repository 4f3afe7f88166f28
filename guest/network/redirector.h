// Repeats in the guest what a rule of the host's did to a connection, so that the server can ask with
// SO_ORIGINAL_DST where it was going.
#pragma once

#include <optional>

#include "net/endpoint.h"
#include "net/netlink/netlink.h"

namespace runcell::guest {

class Redirector {
public:
    Fd connect(const net::Endpoint& original, std::uint16_t port);  // To that port of the loopback.

private:
    std::optional<net::netlink::Socket> filter_;  // Owns the rule, which no workload can then remove.
};

}  // namespace runcell::guest
