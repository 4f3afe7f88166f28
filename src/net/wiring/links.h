// Changing network interfaces, through a NETLINK_ROUTE socket.
#pragma once

#include <functional>
#include <string>

#include "net/netlink/netlink.h"
#include "protocol/network.h"

namespace runcell::net {

inline constexpr int loopback_index = 1;

int link_index(const netlink::Socket& routes, const std::string& name);

// Sets those of the IFF_ flags in `mask` as they are in `flags`, after applying the IFLA_ attributes.
void change_link(const netlink::Socket& routes, int index, unsigned flags, unsigned mask,
                 const std::string& attributes = {});

// The request that adds an address, route or neighbour to the link at `index`, or to none if that is 0.
netlink::Request request_for(const protocol::NetworkEntry& entry, int index, std::string action);

// The payload of an RTA_MULTIPATH, with each hop's interface translated. A hop that is dead is left out.
std::string translate_hops(std::string_view hops, const std::function<int(int index)>& translate);

// Keeps a link that is still down from giving itself an IPv6 address.
void forbid_own_addresses(const netlink::Socket& routes, int index);

}  // namespace runcell::net
