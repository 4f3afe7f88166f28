#include "net/wiring/routing.h"

#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <sys/fsuid.h>
#include <unistd.h>
// After the C library's, which they defer to.
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/rtnetlink.h>

#include <algorithm>
#include <cstring>

#include "base/channel.h"
#include "base/error.h"
#include "net/checksum.h"
#include "net/netlink/nftables.h"
#include "net/wiring/links.h"

namespace runcell::net {
namespace {

using netlink::bytes_of;
using netlink::front;

constexpr std::uint32_t nobody = 65534;

Fd open_raw(int family, int protocol) {
    return Fd(
        check(::socket(family, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol), "open a raw socket"));
}

void set_option(const Fd& socket, int level, int name, const auto& value) {
    check(::setsockopt(socket.get(), level, name, &value, sizeof value), "set up a raw socket");
}

bool is_transport(std::uint8_t protocol) {
    return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;
}

Fd open_listener(int family, std::uint8_t protocol) {
    Fd socket = open_raw(family, protocol);
    set_option(socket, SOL_SOCKET, SO_RCVBUF, 4 << 20);
    family == AF_INET ? set_option(socket, IPPROTO_IP, IP_PKTINFO, 1)
                      : set_option(socket, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
    if (!is_transport(protocol)) return socket;
    sock_filter set_aside[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(SKF_AD_OFF + SKF_AD_PKTTYPE)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, PACKET_HOST, 1, 0), BPF_STMT(BPF_RET, UINT32_MAX), BPF_STMT(BPF_RET, 0)};
    set_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{std::size(set_aside), set_aside});
    return socket;
}

// The namespace answers the others itself.
bool is_for_guest(std::uint8_t protocol, std::uint8_t icmp_type) {
    if (protocol == IPPROTO_ICMP) return icmp_type != ICMP_ECHO;
    return protocol != IPPROTO_ICMPV6 || icmp_type < ICMP6_ECHO_REQUEST || icmp_type == ICMP6_ECHO_REPLY;
}

// `more` is the sum of a pseudo-header.
void write_checksum(std::span<char> bytes, std::size_t offset, std::uint64_t more = 0) {
    if (bytes.size() < offset + sizeof(std::uint16_t)) return;
    std::memset(&bytes[offset], 0, sizeof(std::uint16_t));
    const std::uint16_t checksum = checksum_from(more + sum_of(bytes));
    std::memcpy(&bytes[offset], &checksum, sizeof checksum);
}

// A sender on this host leaves the checksum to a device, and nothing here says which packets are such.
void complete_checksum(std::span<const char> addresses, std::uint8_t protocol, std::span<char> segment) {
    write_checksum(segment, protocol == IPPROTO_TCP ? offsetof(tcphdr, check) : offsetof(udphdr, check),
                   sum_of(addresses) + htons(protocol) + htons(static_cast<std::uint16_t>(segment.size())));
}

// A rule that rejects the guest's packet answers from the guest's own address, which the guest would take for
// a forgery. So the answer is made to come from where the packet was going.
void disown_rejection(std::span<char> header, std::span<const char> icmp) {
    const auto own = front<iphdr>({header.data(), header.size()});
    if (own.saddr != own.daddr || icmp.size() < sizeof(icmphdr) + sizeof(iphdr)) return;
    std::memcpy(&header[offsetof(iphdr, saddr)], &icmp[sizeof(icmphdr) + offsetof(iphdr, daddr)],
                sizeof own.saddr);
    write_checksum(header, offsetof(iphdr, check));
}

// See firmware/patches/vlan-owner.patch.
std::uint32_t stamped_id(std::string_view address, char kind) {
    const auto id = front<std::uint32_t>(address.substr(2));
    return address[1] == kind && id != UINT32_MAX ? id : nobody;
}

}  // namespace

// TCP and UDP drop a packet for another host without a word, but raw sockets get it first. Dropping it here
// would keep it from the input rules and from being tracked. Linux lets its type be set only before routing.
void add_routing_rules(const netlink::Socket& filter) {
    using namespace nft;
    Table table(NFPROTO_INET, std::string(routing_table), "CONFIG_NF_TABLES_INET");
    table.add_chain("arriving", Hook{NF_INET_PRE_ROUTING, INT32_MAX});
    table.add_chain("to_guest");
    for (const std::uint8_t protocol : {IPPROTO_TCP, IPPROTO_UDP})
        table.add_rule("to_guest",
                       meta(NFT_META_L4PROTO) + equals(byte(protocol)) + set_packet_type(PACKET_OTHERHOST));

    table.add_rule("arriving", destination_type() + differs(bytes_of(std::uint32_t{RTN_LOCAL})) + accept(),
                   "CONFIG_NFT_FIB_INET");
    const auto is_family = [](std::uint8_t family) { return meta(NFT_META_NFPROTO) + equals(byte(family)); };
    table.add_rule("arriving", is_family(NFPROTO_IPV4) + network_header(offsetof(iphdr, daddr), 1) +
                                   equals(byte(IN_LOOPBACKNET)) + accept());
    table.add_rule("arriving", is_family(NFPROTO_IPV6) +
                                   network_header(offsetof(ip6_hdr, ip6_dst), sizeof(in6_addr)) +
                                   equals(bytes_of(in6addr_loopback)) + accept());
    table.add_rule("arriving", socket_is_transparent() + equals(byte(1)) + accept(), "CONFIG_NFT_SOCKET");
    // The guest's listening ports are open in the namespace too, but would hide the caller's address.
    table.add_rule("arriving",
                   meta(NFT_META_IIF) + differs(bytes_of(loopback_index)) + connection(NFT_CT_DIRECTION) +
                       equals(byte(0)) + connection(NFT_CT_STATUS) +
                       masked(bytes_of(std::uint32_t{IPS_DST_NAT})) + equals(bytes_of(std::uint32_t{0})) +
                       go_to("to_guest"),
                   "CONFIG_NFT_CT");
    table.add_rule("arriving", socket_is_transparent() + accept());
    table.add_rule("arriving", go_to("to_guest"));
    table.commit(filter);
}

Router::Router(EventLoop& loop, std::vector<Port> ports)
    : ports_(std::move(ports)), frame_(ETH_HLEN + sizeof(ip6_hdr) + IP_MAXPACKET) {
    for (const std::uint8_t protocol : std::array<std::uint8_t, 3>{IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP})
        listeners_.push_back({AF_INET, protocol, open_listener(AF_INET, protocol)});
    try {
        for (const std::uint8_t protocol :
             std::array<std::uint8_t, 3>{IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMPV6})
            listeners_.push_back({AF_INET6, protocol, open_listener(AF_INET6, protocol)});
    } catch (const SystemError& error) {
        if (error.code() != EAFNOSUPPORT) throw;
    }
    const auto serve = [&](const Fd& source, auto pass_one) {
        watches_.push_back(loop.watch(source, EPOLLIN, [pass_one](std::uint32_t) {
            for (int turns = 0; turns < 64 && pass_one();) ++turns;
        }));
    };
    for (const Port& port : ports_) serve(port.frames, [this, &port] { return pass_out(port); });
    for (const Listener& listener : listeners_)
        serve(listener.socket, [this, &listener] { return pass_in(listener); });
}

// A rule's owner is whoever made the socket.
const Fd& Router::socket_of(const Sender& sender) {
    constexpr std::size_t most_senders = 64;
    if (const auto found = senders_.find(sender); found != senders_.end()) return found->second;
    if (senders_.size() == most_senders) senders_.clear();
    // An id that the user namespace lacks is refused, and the one before it stays.
    for (const std::uint32_t gid : {nobody, sender.gid}) ::setfsgid(gid);
    for (const std::uint32_t uid : {nobody, sender.uid}) ::setfsuid(uid);
    return senders_[sender] =
               Fd(::socket(sender.family, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_RAW));
}

// What cannot be sent is lost, as on a wire.
bool Router::pass_out(const Port& port) {
    const ssize_t size = ::read(port.frames.get(), frame_.data(), frame_.size());
    if (size == 0) throw ChannelBroken("the guest's port has closed");
    if (size < 0) return false;
    const std::string_view frame(frame_.data(), size);
    if (frame.size() < ETH_HLEN + sizeof(iphdr)) return true;
    const std::string_view packet = frame.substr(ETH_HLEN);
    const auto send = [&](const auto& destination, int family) {
        const Fd& socket =
            socket_of({family, stamped_id(frame, 'u'), stamped_id(frame.substr(ETH_ALEN), 'g')});
        ::sendto(socket.get(), packet.data(), packet.size(), 0,
                 reinterpret_cast<const sockaddr*>(&destination), sizeof destination);
    };
    const std::uint16_t type = ntohs(front<ethhdr>(frame).h_proto);
    if (type == ETH_P_IP)
        send(sockaddr_in{.sin_family = AF_INET, .sin_addr = {front<iphdr>(packet).daddr}}, AF_INET);
    if (type == ETH_P_IPV6 && packet.size() >= sizeof(ip6_hdr)) {
        send(sockaddr_in6{.sin6_family = AF_INET6,
                          .sin6_addr = front<ip6_hdr>(packet).ip6_dst,
                          .sin6_scope_id = static_cast<std::uint32_t>(port.link)},
             AF_INET6);
    }
    return true;
}

bool Router::pass_in(const Listener& listener) {
    const bool is_v6 = listener.family == AF_INET6;
    // An IPv6 packet comes without its header.
    const std::size_t start = ETH_HLEN + (is_v6 ? sizeof(ip6_hdr) : 0);
    iovec room{&frame_[start], IP_MAXPACKET};
    sockaddr_in6 source{};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(in6_pktinfo))] = {};
    msghdr message{.msg_name = &source,
                   .msg_namelen = sizeof source,
                   .msg_iov = &room,
                   .msg_iovlen = 1,
                   .msg_control = control,
                   .msg_controllen = sizeof control};
    const ssize_t size = ::recvmsg(listener.socket.get(), &message, 0);
    if (size <= 0) return false;
    const std::span<char> frame(frame_.data(), start + size), packet = frame.subspan(ETH_HLEN);
    const std::string_view arrival(&control[CMSG_LEN(0)], sizeof(in6_pktinfo));

    if (is_v6) {
        ip6_hdr header{.ip6_src = source.sin6_addr, .ip6_dst = front<in6_pktinfo>(arrival).ipi6_addr};
        header.ip6_vfc = 6 << 4;
        header.ip6_plen = htons(static_cast<std::uint16_t>(size));
        header.ip6_nxt = listener.protocol;
        header.ip6_hlim = IPDEFTTL;
        std::memcpy(packet.data(), &header, sizeof header);
    }
    const std::span<char> segment =
        packet.subspan(is_v6 ? sizeof(ip6_hdr) : (packet[0] & 0xf) * sizeof(std::uint32_t));
    if (segment.empty() || !is_for_guest(listener.protocol, segment[0])) return true;
    if (is_transport(listener.protocol)) {
        complete_checksum(is_v6 ? packet.subspan(offsetof(ip6_hdr, ip6_src), 2 * sizeof(in6_addr))
                                : packet.subspan(offsetof(iphdr, saddr), 2 * sizeof(in_addr)),
                          listener.protocol, segment);
    }
    if (listener.protocol == IPPROTO_ICMP)
        disown_rejection(packet.first(packet.size() - segment.size()), segment);
    const int link = is_v6 ? static_cast<int>(front<in6_pktinfo>(arrival).ipi6_ifindex)
                           : front<in_pktinfo>(arrival).ipi_ifindex;
    const auto found = std::ranges::find(ports_, link, &Port::link);
    const Port& port = found != ports_.end() ? *found : ports_.front();
    ethhdr header{.h_proto = htons(is_v6 ? ETH_P_IPV6 : ETH_P_IP)};
    std::ranges::copy(port.address, header.h_dest);
    std::memcpy(frame.data(), &header, sizeof header);
    [[maybe_unused]] const ssize_t written = ::write(port.frames.get(), frame.data(), frame.size());
    return true;
}

}  // namespace runcell::net
