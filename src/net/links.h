// Changing network interfaces, through a NETLINK_ROUTE socket.
#pragma once

#include <string>

#include "net/netlink.h"
#include "protocol/network.h"

namespace runcell::net {

inline constexpr int loopback_index = 1;

int link_index(const netlink::Socket& routes, const std::string& name);

// Sets those of the IFF_ flags in `mask` as they are in `flags`, after applying the IFLA_ attributes.
void change_link(const netlink::Socket& routes, int index, unsigned flags, unsigned mask,
                 const std::string& attributes = {});

// The request that adds an address, route or neighbour to the link at `index`, or to none if that is 0.
netlink::Request request_for(const protocol::NetworkEntry& entry, int index, std::string action);

// Keeps a link that is still down from giving itself an IPv6 address.
void forbid_own_addresses(const netlink::Socket& routes, int index);

}  // namespace runcell::net
