#include "net/survey.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <unistd.h>
// After the C library's, which they defer to.
#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

#include "base/file.h"
#include "base/text.h"
#include "net/endpoint.h"
#include "net/links.h"

namespace runcell::net {
namespace {

using namespace netlink;
using protocol::NetworkEntry;

constexpr std::uint16_t dns_port = 53;

std::string read_again(const Fd& file) {
    check(::lseek(file.get(), 0, SEEK_SET), "rewind a table of sockets");
    return read_to_end(file.get());
}

bool is_ip(unsigned family) {
    return family == AF_INET || family == AF_INET6;
}

std::vector<std::string> dump_links(const Socket& routes) {
    return routes.dump(RTM_GETLINK, bytes_of(ifinfomsg{}) + number(IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS));
}

// 127.0.0.1 or ::1.
bool comes_with_loopback(const std::string& address) {
    const auto header = front<ifaddrmsg>(address);
    const std::string_view value = Attributes(address, sizeof header)[IFA_ADDRESS];
    return header.ifa_index == loopback_index &&
           (value == bytes_of(htonl(INADDR_LOOPBACK)) || value == bytes_of(in6addr_loopback));
}

void read_links(const Socket& routes, const std::set<int>& ignored, Survey& found) {
    for (const std::string& link : dump_links(routes)) {
        const auto header = front<ifinfomsg>(link);
        const Attributes attributes(link, sizeof header);
        // A port of a bridge or a bond is heard through its master.
        if (header.ifi_index == loopback_index || ignored.contains(header.ifi_index) ||
            attributes.number(IFLA_MASTER) != 0)
            continue;
        const bool up = (header.ifi_flags & IFF_UP) != 0;
        if (header.ifi_type != ARPHRD_ETHER) {
            if (up) found.unsupported.push_back(attributes.text(IFLA_IFNAME));
            continue;
        }
        found.state.links.push_back({.index = header.ifi_index,
                                     .name = attributes.text(IFLA_IFNAME),
                                     .address = std::string(attributes[IFLA_ADDRESS]),
                                     .mtu = attributes.number(IFLA_MTU),
                                     .up = up,
                                     .arp = (header.ifi_flags & IFF_NOARP) == 0});
    }
}

// The route that the kernel made for an address.
struct Subnet {
    int link;
    unsigned length;
    std::string prefix;

    bool holds(std::string_view address) const {
        const std::size_t whole = length / 8;
        if (address.size() != prefix.size() || address.substr(0, whole) != prefix.substr(0, whole))
            return false;
        return length % 8 == 0 ||
               static_cast<std::uint8_t>(address[whole] ^ prefix[whole]) >> (8 - length % 8) == 0;
    }
};

struct Routes {
    std::vector<NetworkEntry> direct, indirect;  // A gateway is reached by one of the first.
    std::vector<Subnet> subnets;
};

Routes read_routes(const Socket& routes) {
    Routes found;
    for (const std::string& route : routes.dump(RTM_GETROUTE, bytes_of(rtmsg{}))) {
        auto header = front<rtmsg>(route);
        if (!is_ip(header.rtm_family) || (header.rtm_flags & RTM_F_CLONED) != 0) continue;
        const Attributes attributes(route, sizeof header);
        auto link = static_cast<int>(attributes.number(RTA_OIF));
        if (header.rtm_protocol == RTPROT_KERNEL) {
            if (header.rtm_type == RTN_UNICAST)
                found.subnets.push_back({link, header.rtm_dst_len, std::string(attributes[RTA_DST])});
            continue;
        }
        std::string gateway = attributes.only({RTA_GATEWAY, RTA_VIA});
        if (const std::string_view hops = attributes[RTA_MULTIPATH]; !hops.empty()) {
            const auto first = front<rtnexthop>(hops);
            link = first.rtnh_ifindex;
            header.rtm_flags = first.rtnh_flags;
            gateway = Attributes(hops.substr(0, first.rtnh_len), sizeof first).only({RTA_GATEWAY, RTA_VIA});
        }
        header.rtm_flags &= RTNH_F_ONLINK;  // The others report its state.
        const std::string rest =
            attributes.only({RTA_DST, RTA_SRC, RTA_PRIORITY, RTA_PREFSRC, RTA_METRICS, RTA_TABLE, RTA_PREF});
        (gateway.empty() ? found.direct : found.indirect)
            .push_back({RTM_NEWROUTE, link, bytes_of(header).append(gateway).append(rest)});
    }
    return found;
}

void read_addresses(const Socket& routes, const std::vector<Subnet>& subnets,
                    std::vector<NetworkEntry>& entries) {
    for (const std::string& address : routes.dump(RTM_GETADDR, bytes_of(ifaddrmsg{}))) {
        const auto header = front<ifaddrmsg>(address);
        // The namespace looks for duplicates, and would find the guest if that had the address already.
        const bool unproven = (header.ifa_flags & (IFA_F_TENTATIVE | IFA_F_DADFAILED)) != 0;
        if (!is_ip(header.ifa_family) || unproven || comes_with_loopback(address)) continue;
        const Attributes attributes(address, sizeof header);
        const auto link = static_cast<int>(header.ifa_index);
        // Some plug-ins remove the subnet's route, to send everything through a gateway.
        const bool has_route =
            link == loopback_index || std::ranges::any_of(subnets, [&](const Subnet& subnet) {
                return subnet.link == link && subnet.length == header.ifa_prefixlen &&
                       subnet.holds(attributes[IFA_ADDRESS]);
            });
        const std::uint32_t flags =
            (header.ifa_family == AF_INET6 ? IFA_F_NODAD : 0) | (has_route ? 0 : IFA_F_NOPREFIXROUTE);
        entries.push_back({RTM_NEWADDR, link,
                           bytes_of(ifaddrmsg{header.ifa_family, header.ifa_prefixlen, 0, header.ifa_scope}) +
                               attributes.only({IFA_ADDRESS, IFA_LOCAL, IFA_BROADCAST, IFA_RT_PRIORITY}) +
                               number(IFA_FLAGS, flags)});
    }
}

void read_neighbours(const Socket& routes, std::vector<NetworkEntry>& entries) {
    for (const std::string& neighbour : routes.dump(RTM_GETNEIGH, bytes_of(ndmsg{}))) {
        const auto header = front<ndmsg>(neighbour);
        if (!is_ip(header.ndm_family) || header.ndm_state != NUD_PERMANENT) continue;
        entries.push_back({RTM_NEWNEIGH, header.ndm_ifindex,
                           bytes_of(ndmsg{.ndm_family = header.ndm_family, .ndm_state = NUD_PERMANENT}) +
                               Attributes(neighbour, sizeof header).only({NDA_DST, NDA_LLADDR})});
    }
}

void read_rules(const Socket& routes, std::vector<NetworkEntry>& entries) try {
    for (std::string& rule : routes.dump(RTM_GETRULE, bytes_of(fib_rule_hdr{}))) {
        auto header = front<fib_rule_hdr>(rule);
        if (!is_ip(header.family) || Attributes(rule, sizeof header).number(FRA_PROTOCOL) == RTPROT_KERNEL)
            continue;
        header.flags &= FIB_RULE_INVERT;
        entries.push_back({RTM_NEWRULE, 0, rule.replace(0, sizeof header, bytes_of(header))});
    }
} catch (const SystemError& error) {
    if (error.code() != EOPNOTSUPP) throw;  // This kernel has no policy routing.
}

}  // namespace

Glance::Glance(const Fd& proc) : socket_counts_(open_file("self/net/sockstat", O_RDONLY, 0, proc.get())) {}

bool Glance::sees_anything() const {
    // Some kernels give every namespace tunnels, which stay down.
    const auto matters = [](const std::string& link) {
        const auto header = front<ifinfomsg>(link);
        return header.ifi_index != loopback_index &&
               (header.ifi_type == ARPHRD_ETHER || (header.ifi_flags & IFF_UP) != 0);
    };
    return std::ranges::any_of(dump_links(routes_), matters) ||
           !std::ranges::all_of(routes_.dump(RTM_GETADDR, bytes_of(ifaddrmsg{})), comes_with_loopback) ||
           read_again(socket_counts_).find("UDP: inuse 0 ") == std::string::npos;
}

Survey survey(const Socket& routes, const std::set<int>& ignored_links) {
    Survey found;
    read_links(routes, ignored_links, found);
    std::vector<NetworkEntry>& entries = found.state.entries;
    const Routes table = read_routes(routes);
    read_addresses(routes, table.subnets, entries);
    read_neighbours(routes, entries);
    entries.insert(entries.end(), table.direct.begin(), table.direct.end());
    entries.insert(entries.end(), table.indirect.begin(), table.indirect.end());
    read_rules(routes, entries);
    std::erase_if(entries, [&](const NetworkEntry& entry) {
        return entry.link > loopback_index &&
               std::ranges::count(found.state.links, entry.link, &protocol::Link::index) == 0;
    });
    return found;
}

Socket watch_namespace() {
    Socket events(NETLINK_ROUTE);
    events.subscribe({RTNLGRP_LINK, RTNLGRP_NEIGH, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_RULE,
                      RTNLGRP_IPV6_IFADDR, RTNLGRP_IPV6_ROUTE, RTNLGRP_IPV6_RULE});
    return events;
}

std::vector<Endpoint> find_resolvers(const Fd& udp_table) {
    // Docker's has a port of its own choosing, to which a rule in the namespace sends queries.
    const Endpoint dockers = parse_endpoint("127.0.0.11", dns_port);
    std::set<Endpoint> found;
    for (const std::string& line : split(read_again(udp_table), '\n')) {
        const std::vector<std::string> columns = split(line, ' ');
        const std::vector<std::string> local = split(columns.size() > 1 ? columns[1] : "", ':');
        if (local.size() != 2) continue;
        const std::uint32_t address = parse_number<std::uint32_t>(local[0], 16).value_or(INADDR_NONE);
        const std::uint32_t reached_at = address == INADDR_ANY ? htonl(INADDR_LOOPBACK) : address;
        Endpoint server{.port = dns_port};
        std::memcpy(server.address.data(), &reached_at, sizeof reached_at);
        if (server == dockers ||
            (is_loopback(server) && parse_number<std::uint16_t>(local[1], 16) == dns_port))
            found.insert(server);
    }
    return {found.begin(), found.end()};
}

}  // namespace runcell::net
