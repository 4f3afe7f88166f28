#include "net/wiring/links.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "base/error.h"

namespace runcell::net {

using namespace netlink;

int link_index(const Socket& routes, const std::string& name) {
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    check(::ioctl(routes.fd().get(), SIOCGIFINDEX, &request), "find the interface", name);
    return request.ifr_ifindex;
}

void change_link(const Socket& routes, int index, unsigned flags, unsigned mask,
                 const std::string& attributes) {
    const ifinfomsg header{.ifi_index = index, .ifi_flags = flags, .ifi_change = mask};
    routes.perform({RTM_SETLINK, 0, bytes_of(header) + attributes, "change an interface"});
}

netlink::Request request_for(const protocol::NetworkEntry& entry, int index, std::string action) {
    netlink::Request request{entry.type, NLM_F_CREATE | NLM_F_EXCL, entry.body, std::move(action)};
    static_assert(offsetof(ifaddrmsg, ifa_index) == offsetof(ndmsg, ndm_ifindex));
    if (entry.type == RTM_NEWROUTE) {
        request.flags = NLM_F_CREATE | NLM_F_APPEND;  // Two networks, two defaults.
        if (index != 0) request.body += netlink::number(RTA_OIF, index);
    } else if (index != 0) {
        request.body.replace(offsetof(ifaddrmsg, ifa_index), sizeof index, netlink::bytes_of(index));
    }
    return request;
}

std::string translate_hops(std::string_view hops, const std::function<int(int index)>& translate) {
    std::string translated;
    while (!hops.empty()) {
        auto hop = front<rtnexthop>(hops);
        if (hop.rtnh_len < sizeof hop || hop.rtnh_len > hops.size()) fail("a route's next hop is cut short");
        const std::string_view attributes = hops.substr(sizeof hop, hop.rtnh_len - sizeof hop);
        hops.remove_prefix(hop.rtnh_len);
        if ((hop.rtnh_flags & RTNH_F_DEAD) != 0) continue;
        hop.rtnh_flags &= RTNH_F_ONLINK;  // The others report its state.
        hop.rtnh_ifindex = translate(hop.rtnh_ifindex);
        translated.append(bytes_of(hop)).append(attributes);
    }
    return translated;
}

void forbid_own_addresses(const Socket& routes, int index) try {
    const std::string mode =
        attribute(IFLA_INET6_ADDR_GEN_MODE, bytes_of(std::uint8_t{IN6_ADDR_GEN_MODE_NONE}));
    change_link(routes, index, 0, 0, nested(IFLA_AF_SPEC, nested(AF_INET6, mode)));
} catch (const SystemError& error) {
    if (error.code() != EAFNOSUPPORT) throw;  // It has no IPv6 at all.
}

}  // namespace runcell::net
