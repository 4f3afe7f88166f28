// Changing network interfaces, through a NETLINK_ROUTE socket.
#pragma once

#include <string>

#include "net/netlink.h"

namespace runcell::net {

inline constexpr int loopback_index = 1;

int link_index(const netlink::Socket& routes, const std::string& name);

// Sets those of the IFF_ flags in `mask` as they are in `flags`, after applying the IFLA_ attributes.
void change_link(const netlink::Socket& routes, int index, unsigned flags, unsigned mask,
                 const std::string& attributes = {});

// Keeps a link that is still down from giving itself an IPv6 address.
void forbid_own_addresses(const netlink::Socket& routes, int index);

}  // namespace runcell::net
