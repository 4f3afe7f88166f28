#include "guest/network/resolver.h"

#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
// After the C library's, which they defer to.
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#include "net/netlink/nftables.h"

namespace runcell::guest {

Resolver::Resolver(EventLoop& loop, Acceptor& acceptor, const net::Endpoint& address,
                   std::function<void(const protocol::Datagram&)> on_query,
                   std::function<void(Fd client)> on_client)
    : address_(address),
      udp_(net::open_server(SOCK_DGRAM, {address.address})),
      tcp_(net::open_server(SOCK_STREAM, {address.address})),
      rules_owner_(net::nft::open_socket()) {
    translate_ports();
    udp_watch_ = loop.watch(udp_, EPOLLIN, [this, on_query = std::move(on_query)](std::uint32_t) {
        char buffer[protocol::datagram_limit];
        net::SocketAddress client;
        const ssize_t count =
            ::recvfrom(udp_.get(), buffer, sizeof buffer, MSG_TRUNC, client.get(), &client.size);
        if (count < 0 || static_cast<std::size_t>(count) > sizeof buffer) return;
        on_query({address_, client.endpoint(), std::string(buffer, count)});
    });
    tcp_watch_ = acceptor.watch(tcp_, SOCK_NONBLOCK, std::move(on_client));
}

void Resolver::answer(const protocol::Datagram& answer) const {
    net::SocketAddress client(answer.client);
    ::sendto(udp_.get(), answer.bytes.data(), answer.bytes.size(), 0, client.get(), client.size);
}

// NAT would make the guest track all its connections. These rules keep no state, and run before and after
// any of a workload's, which so see both directions with the same ports.
void Resolver::translate_ports() const {
    using namespace net::nft;
    constexpr std::uint32_t source_port = 0, target_port = 2;
    Table table(NFPROTO_IPV4, format("runcell-resolver-{}", net::local_endpoint(udp_).port), {});
    table.add_chain("query", Hook{NF_INET_LOCAL_OUT, -500});
    table.add_chain("answer", Hook{NF_INET_LOCAL_IN, 500});
    const auto translate = [&](std::uint8_t transport, const Fd& socket, std::uint32_t checksum) {
        const auto rewrite = [&](std::uint32_t address, std::uint32_t port, std::uint16_t from,
                                 std::uint16_t to) {
            return network_header(address, sizeof(in_addr)) + equals(net::address_bytes(address_)) +
                   meta(NFT_META_L4PROTO) + equals(byte(transport)) + transport_header(port, 2) +
                   equals(big_endian(from)) + set_port(port, to, checksum);
        };
        const std::uint16_t own_port = net::local_endpoint(socket).port;
        table.add_rule("query", rewrite(offsetof(iphdr, daddr), target_port, address_.port, own_port));
        table.add_rule("answer", rewrite(offsetof(iphdr, saddr), source_port, own_port, address_.port));
    };
    translate(IPPROTO_UDP, udp_, offsetof(udphdr, check));
    translate(IPPROTO_TCP, tcp_, offsetof(tcphdr, check));
    table.commit(rules_owner_);
}

}  // namespace runcell::guest
