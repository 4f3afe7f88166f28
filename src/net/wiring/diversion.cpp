#include "net/wiring/diversion.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <sys/ioctl.h>
// After the C library's, which they defer to.
#include <linux/if_ether.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#include "base/error.h"
#include "base/kernel.h"
#include "net/netlink/nftables.h"
#include "net/wiring/links.h"
#include "net/wiring/tap.h"

namespace runcell::net {
namespace {

using namespace nft;

constexpr std::uint32_t guests_mark = 0x63656c6c;
constexpr std::chrono::minutes flow_lifetime(2);

Steps is_protocol(std::uint16_t ether_type) {
    return meta(NFT_META_PROTOCOL) + equals(big_endian(ether_type));
}

Steps is_transport(std::uint8_t protocol) {
    return meta(NFT_META_L4PROTO) + equals(byte(protocol));
}

// The namespace's own flows of one IP version, by transport, far address, far port and near port.
struct Flows {
    std::string set;
    std::uint16_t ether_type;
    std::uint32_t address_type, address_size, source_offset;

    void declare(Table& table) const {
        constexpr std::uint32_t protocol_type = 12, port_type = 13;  // As nft numbers them, six bits each.
        table.add_expiring_set(set, protocol_type << 18 | address_type << 12 | port_type << 6 | port_type,
                               address_size + 12, flow_lifetime);
    }

    Steps key(std::uint8_t transport, bool leaving) const {
        const std::uint32_t ports_slot = 1 + address_size / 4;
        return is_protocol(ether_type) + is_transport(transport) + meta(NFT_META_L4PROTO) +
               network_header(source_offset + (leaving ? address_size : 0), address_size, 1) +
               transport_header(leaving ? 2 : 0, 2, ports_slot) +
               transport_header(leaving ? 0 : 2, 2, ports_slot + 1);
    }
};

// Either side may be waiting for these two kinds of frame, and nothing in them says which.
std::vector<Steps> later_fragments() {
    return {is_protocol(ETH_P_IP) + network_header(offsetof(iphdr, frag_off), 2) +
                has_any_bit(big_endian(IP_OFFMASK)),
            is_protocol(ETH_P_IPV6) + ipv6_extension(IPPROTO_FRAGMENT, offsetof(ip6_frag, ip6f_offlg), 2) +
                has_any_bit(big_endian(0xfff8))};
}

std::vector<Steps> control_replies() {
    std::vector<Steps> kinds{is_protocol(ETH_P_ARP) + network_header(offsetof(arphdr, ar_op), 2) +
                             equals(big_endian(ARPOP_REPLY))};
    const auto add = [&](std::uint8_t protocol, std::initializer_list<std::uint8_t> types) {
        for (const std::uint8_t type : types)
            kinds.push_back(is_transport(protocol) + transport_header(0, 1) + equals(byte(type)));
    };
    add(IPPROTO_ICMP, {ICMP_ECHOREPLY, ICMP_DEST_UNREACH, ICMP_TIME_EXCEEDED});
    add(IPPROTO_ICMPV6, {ICMP6_DST_UNREACH, ICMP6_PACKET_TOO_BIG, ICMP6_TIME_EXCEEDED, ICMP6_PARAM_PROB,
                         ICMP6_ECHO_REPLY, ND_ROUTER_ADVERT, ND_NEIGHBOR_ADVERT});
    return kinds;
}

Table rules(const std::string& name, const protocol::Link& link, const std::string& tap, int tap_index) {
    Table table(NFPROTO_NETDEV, name, "Linux 5.16");
    table.add_chain("from_guest", Hook{NF_NETDEV_INGRESS, 0, tap}, "CONFIG_NF_TABLES_NETDEV");
    // Last, so that the namespace's own ingress chains see the guest's frames.
    table.add_chain("to_guest", Hook{NF_NETDEV_INGRESS, INT32_MAX, link.name});
    table.add_chain("learn", Hook{NF_NETDEV_EGRESS, 10, link.name}, "Linux 5.16 and CONFIG_NETFILTER_EGRESS");
    table.add_chain("both");
    table.add_rule("both", copy_to(tap_index) + accept(), "CONFIG_NFT_DUP_NETDEV");
    table.add_rule("learn", meta(NFT_META_MARK) + equals(netlink::bytes_of(guests_mark)) + accept());

    for (const Flows& flows : {Flows{"own4", ETH_P_IP, 7, sizeof(in_addr), offsetof(iphdr, saddr)},
                               Flows{"own6", ETH_P_IPV6, 8, sizeof(in6_addr), offsetof(ip6_hdr, ip6_src)}}) {
        flows.declare(table);
        for (const std::uint8_t transport : {IPPROTO_TCP, IPPROTO_UDP}) {
            table.add_rule("learn", flows.key(transport, true) + add_to(flows.set));
            table.add_rule("to_guest", flows.key(transport, false) + is_in(flows.set) + accept());
            // If both sides pick the same ports, the last to send has them.
            table.add_rule("from_guest", flows.key(transport, true) + remove_from(flows.set));
        }
    }
    for (const Steps& kind : later_fragments()) table.add_rule("to_guest", kind + go_to("both"));
    // Most frames need not meet the rules that follow.
    table.add_rule("to_guest", is_transport(IPPROTO_TCP) + forward_to(tap_index), "CONFIG_NFT_FWD_NETDEV");
    for (const Steps& kind : control_replies()) table.add_rule("to_guest", kind + go_to("both"));
    table.add_rule("to_guest", forward_to(tap_index));
    table.add_rule("from_guest", set_mark(guests_mark) + forward_to(link.index));
    return table;
}

}  // namespace

Diversion::Diversion(const protocol::Link& link, const netlink::Socket& routes, const netlink::Socket& filter)
    : filter_(filter), table_(format("runcell-{}", link.index)) {
    std::string tap_name = "runcell%d";
    tap_ = open_tap(tap_name, link.offloads);
    tap_index_ = link_index(routes, tap_name);
    forbid_own_addresses(routes, tap_index_);
    change_link(routes, tap_index_, IFF_UP | IFF_NOARP, IFF_UP | IFF_NOARP);
    rules(table_, link, tap_name, tap_index_).commit(filter);
}

bool Diversion::is_possible() {
    return kernel_is_at_least("5.16");
}

Diversion::~Diversion() {
    try {
        remove_table(filter_, NFPROTO_NETDEV, table_);
    } catch (const std::exception&) {
        // It goes when the socket closes.
    }
}

}  // namespace runcell::net
