#include "net/wiring/survey.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <unistd.h>
// After the C library's, which they defer to.
#include <linux/fib_rules.h>
#include <linux/if_ether.h>
#include <linux/rtnetlink.h>

#include "base/file.h"
#include "base/text.h"
#include "net/policy/policy.h"
#include "net/wiring/links.h"

namespace runcell::net {
namespace {

using namespace netlink;
using protocol::dns_port;
using protocol::NetworkEntry;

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

// The guest's kernel makes the same for itself.
bool comes_with_address(const std::string& route) {
    const auto header = front<rtmsg>(route);
    return header.rtm_protocol == RTPROT_KERNEL &&
           Attributes(route, sizeof header).only({RTA_GATEWAY, RTA_VIA, RTA_MULTIPATH}).empty();
}

bool is_copied(int link, const Survey& found) {
    return link <= loopback_index || std::ranges::count(found.state.links, link, &protocol::Link::index) > 0;
}

std::string address_text(std::string_view bytes) {
    return to_string(address_from(bytes));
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
        if (header.ifi_type != ARPHRD_ETHER && !up) continue;  // Some kernels give every namespace tunnels.
        std::string address(attributes[IFLA_ADDRESS]);
        // netkit's claims to be Ethernet, with an address of zeros.
        if (header.ifi_type != ARPHRD_ETHER || address == std::string(ETH_ALEN, '\0')) {
            found.has_headerless_link = true;
            address = std::string("\2\0", 2) + bytes_of(htonl(header.ifi_index));
        }
        found.state.links.push_back({.index = header.ifi_index,
                                     .name = attributes.text(IFLA_IFNAME),
                                     .address = address,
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

// Whether it does more to a packet than choose a neighbour for it.
bool encapsulates(const Attributes& route) {
    bool found = !route[RTA_ENCAP].empty();
    for (std::string_view hops = route[RTA_MULTIPATH]; hops.size() >= sizeof(rtnexthop);) {
        const std::string_view hop =
            hops.substr(0, std::max<std::size_t>(front<rtnexthop>(hops).rtnh_len, sizeof(rtnexthop)));
        found |= !Attributes(hop, sizeof(rtnexthop))[RTA_ENCAP].empty();
        hops.remove_prefix(hop.size());
    }
    return found;
}

Routes read_routes(const Socket& routes, Survey& survey) {
    Routes found;
    for (const std::string& route : routes.dump(RTM_GETROUTE, bytes_of(rtmsg{}))) {
        auto header = front<rtmsg>(route);
        if (!is_ip(header.rtm_family) || (header.rtm_flags & RTM_F_CLONED) != 0) continue;
        const Attributes attributes(route, sizeof header);
        auto link = static_cast<int>(attributes.number(RTA_OIF));
        if (comes_with_address(route)) {
            if (header.rtm_type == RTN_UNICAST)
                found.subnets.push_back({link, header.rtm_dst_len, std::string(attributes[RTA_DST])});
            continue;
        }
        bool reachable = is_copied(link, survey);
        std::string gateway = attributes.only({RTA_GATEWAY, RTA_VIA});
        if (const std::string_view hops = attributes[RTA_MULTIPATH]; !hops.empty()) {
            link = NetworkEntry::several_links;
            gateway = attribute(RTA_MULTIPATH, translate_hops(hops, [&](int index) {
                                    reachable &= is_copied(index, survey);
                                    return index;
                                }));
        }
        if (!reachable || encapsulates(attributes)) {
            const std::string_view prefix = attributes[RTA_DST];
            survey.unsupported.push_back(
                format("the route to {} {}, and cannot be given to a VM",
                       prefix.empty() ? "default" : format("{}/{}", address_text(prefix), header.rtm_dst_len),
                       reachable ? "encapsulates packets" : "leaves by an interface that the guest lacks"));
            continue;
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

// The guest gets the requests that the namespace would have answered.
void note_proxied_neighbours(const Socket& routes, Survey& found) {
    for (const std::string& proxied : routes.dump(RTM_GETNEIGH, bytes_of(ndmsg{.ndm_flags = NTF_PROXY}))) {
        if (!is_ip(front<ndmsg>(proxied).ndm_family)) continue;
        found.unsupported.push_back(format("the proxy entry for the neighbour {} cannot be given to a VM",
                                           address_text(Attributes(proxied, sizeof(ndmsg))[NDA_DST])));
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

QuickSurvey::QuickSurvey() : socket_counts_(open_file("/proc/self/net/sockstat", O_RDONLY)) {}

bool QuickSurvey::sees_anything() const {
    // Some kernels give every namespace tunnels, which stay down.
    const auto matters = [](const std::string& link) {
        const auto header = front<ifinfomsg>(link);
        return header.ifi_index != loopback_index &&
               (header.ifi_type == ARPHRD_ETHER || (header.ifi_flags & IFF_UP) != 0);
    };
    return std::ranges::any_of(dump_links(routes_), matters) ||
           !std::ranges::all_of(routes_.dump(RTM_GETADDR, bytes_of(ifaddrmsg{})), comes_with_loopback) ||
           !std::ranges::all_of(routes_.dump(RTM_GETROUTE, bytes_of(rtmsg{})), comes_with_address) ||
           sees_udp_sockets();
}

bool QuickSurvey::sees_udp_sockets() const {
    return read_again(socket_counts_).find("UDP: inuse 0 ") == std::string::npos;
}

Survey survey(const Socket& routes, const std::set<int>& ignored_links) {
    Survey found;
    read_links(routes, ignored_links, found);
    std::vector<NetworkEntry>& entries = found.state.entries;
    const Routes table = read_routes(routes, found);
    read_addresses(routes, table.subnets, entries);
    read_neighbours(routes, entries);
    note_proxied_neighbours(routes, found);
    entries.insert(entries.end(), table.direct.begin(), table.direct.end());
    entries.insert(entries.end(), table.indirect.begin(), table.indirect.end());
    read_rules(routes, entries);
    std::erase_if(entries, [&](const NetworkEntry& entry) { return !is_copied(entry.link, found); });
    return found;
}

Socket watch_namespace() {
    Socket events(NETLINK_ROUTE);
    events.subscribe({RTNLGRP_LINK, RTNLGRP_NEIGH, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_RULE,
                      RTNLGRP_IPV6_IFADDR, RTNLGRP_IPV6_ROUTE, RTNLGRP_IPV6_RULE});
    return events;
}

Endpoint dockers_resolver() {
    return parse_endpoint("127.0.0.11", dns_port);
}

std::vector<Endpoint> find_resolvers(const Fd& udp_table) {
    std::set<Endpoint> found;
    for (const std::string& line : split(read_again(udp_table), '\n')) {
        const std::vector<std::string> columns = split(line, ' ');
        const std::vector<std::string> local = split(columns.size() > 1 ? columns[1] : "", ':');
        if (local.size() != 2) continue;
        const std::uint32_t address = parse_number<std::uint32_t>(local[0], 16).value_or(INADDR_NONE);
        const std::uint32_t reached_at = address == INADDR_ANY ? htonl(INADDR_LOOPBACK) : address;
        Endpoint server{.port = dns_port};
        std::memcpy(server.address.data(), &reached_at, sizeof reached_at);
        if (server == dockers_resolver() ||
            (is_loopback(server) && parse_number<std::uint16_t>(local[1], 16) == dns_port))
            found.insert(server);
    }
    return {found.begin(), found.end()};
}

}  // namespace runcell::net
