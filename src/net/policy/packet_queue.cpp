#include "net/policy/packet_queue.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <sys/epoll.h>
// After the C library's, which they defer to.
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink_queue.h>
#include <linux/netlink.h>

#include "base/random.h"
#include "net/endpoint.h"
#include "net/netlink/nftables.h"
#include "net/wiring/links.h"

namespace runcell::net {
namespace {

using namespace nft;
using netlink::attribute;
using netlink::bytes_of;

constexpr std::uint32_t copied_bytes = 0xffff;

std::string message_body(std::uint16_t queue, const std::string& attributes) {
    return bytes_of(nfgenmsg{AF_UNSPEC, NFNETLINK_V0, htons(queue)}) + attributes;
}

std::string table_name(std::uint16_t queue) {
    return format("runcell-policy-{}", queue);
}

Table rules(std::uint8_t family, std::uint16_t queue) {
    constexpr std::int32_t before_nat = -350, after_nat = 350;
    const Steps judge = send_to_queue(queue);
    const std::string loopback = bytes_of(loopback_index);
    Table table(family, table_name(queue), "CONFIG_NF_TABLES_IPV4 and CONFIG_NF_TABLES_IPV6",
                Table::Lifetime::namespaces);
    table.add_chain("out", Hook{NF_INET_LOCAL_OUT, before_nat});
    table.add_chain("in", Hook{NF_INET_LOCAL_IN, after_nat});
    table.add_rule("out", meta(NFT_META_OIF) + differs(loopback) + judge,
                   "CONFIG_NFT_COMPAT and CONFIG_NETFILTER_XT_TARGET_NFQUEUE");
    table.add_rule("out", meta(NFT_META_L4PROTO) + equals(byte(IPPROTO_UDP)) + transport_header(2, 2) +
                              equals(big_endian(53)) + judge);
    // Docker's resolver, which asks the outside for the workload, listens on other ports too.
    if (family == NFPROTO_IPV4)
        table.add_rule("out", network_header(offsetof(iphdr, daddr), 4) +
                                  equals(address_bytes(parse_endpoint("127.0.0.11"))) + judge);
    table.add_rule("in", meta(NFT_META_IIF) + differs(loopback) + judge);
    return table;
}

}  // namespace

PacketQueue::PacketQueue(PolicyFilter& policy_filter)
    : policy_filter_(policy_filter),
      rules_(nft::open_socket()),
      queue_(NETLINK_NETFILTER),
      number_(random_value<std::uint16_t>()),  // Each container of a pod has its own.
      raw_v4_(check(::socket(AF_INET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_RAW),
                    "make a raw socket")),
      raw_v6_(::socket(AF_INET6, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_RAW)) {
    const std::string settings =
        attribute(NFQA_CFG_CMD, bytes_of(nfqnl_msg_config_cmd{NFQNL_CFG_CMD_BIND})) +
        attribute(NFQA_CFG_PARAMS, bytes_of(nfqnl_msg_config_params{htonl(copied_bytes), NFQNL_COPY_PACKET}));
    queue_.perform({NFNL_SUBSYS_QUEUE << 8 | NFQNL_MSG_CONFIG, 0, message_body(number_, settings),
                    "take a packet queue, which needs CONFIG_NETFILTER_NETLINK_QUEUE"});
    for (const std::uint8_t family : {NFPROTO_IPV4, NFPROTO_IPV6}) rules(family, number_).commit(rules_);
    watch_ = policy_filter.loop().watch(queue_.fd(), EPOLLIN, [this](std::uint32_t) { judge(); });
}

void PacketQueue::open_up() const {
    for (const std::uint8_t family : {NFPROTO_IPV4, NFPROTO_IPV6})
        remove_table(rules_, family, table_name(number_));
}

void PacketQueue::judge() {
    char buffer[copied_bytes + 4096];
    const ssize_t size = ::recv(queue_.fd().get(), buffer, sizeof buffer, MSG_DONTWAIT);
    if (size < NLMSG_HDRLEN) return;  // Packets that overflowed the queue were dropped.
    const std::string_view message(buffer, size);
    if (netlink::front<nlmsghdr>(message).nlmsg_type != (NFNL_SUBSYS_QUEUE << 8 | NFQNL_MSG_PACKET)) return;
    const netlink::Attributes attributes(message.substr(NLMSG_HDRLEN), sizeof(nfgenmsg));
    const auto header = netlink::front<nfqnl_msg_packet_hdr>(attributes[NFQA_PACKET_HDR]);
    const bool leaving = header.hook == NF_INET_LOCAL_OUT;
    if (!leaving) policy_filter_.sees_coming_in(attributes[NFQA_PAYLOAD]);
    const bool passes =
        !leaving || policy_filter_.lets_out(attributes[NFQA_PAYLOAD],
                                            [this](const std::string& packet) { inject(packet); });

    const nfqnl_msg_verdict_hdr verdict{htonl(passes ? NF_ACCEPT : NF_DROP), header.packet_id};
    const std::string body = message_body(number_, attribute(NFQA_VERDICT_HDR, bytes_of(verdict)));
    const std::string answer = bytes_of(nlmsghdr{static_cast<std::uint32_t>(NLMSG_HDRLEN + body.size()),
                                                 NFNL_SUBSYS_QUEUE << 8 | NFQNL_MSG_VERDICT, NLM_F_REQUEST}) +
                               body;
    check(::send(queue_.fd().get(), answer.data(), answer.size(), 0), "give a packet its verdict");
}

void PacketQueue::inject(const std::string& packet) const {
    const Address to = Packet::parse(packet).value().destination;
    SocketAddress address(parse_endpoint(to_string(to)));
    ::sendto((is_v4(to) ? raw_v4_ : raw_v6_).get(), packet.data(), packet.size(), 0, address.get(),
             address.size);
}

}  // namespace runcell::net
