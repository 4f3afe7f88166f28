#pragma once

#include <functional>

#include "base/acceptor.h"
#include "net/endpoint.h"
#include "net/netlink/netlink.h"

namespace runcell::guest {

// Answers in the guest at the address of a resolver on the host's side of the loopback. Its sockets have
// other ports, and rules that translate them, so that a workload can still be a DNS server itself.
class Resolver {
public:
    Resolver(EventLoop& loop, Acceptor& acceptor, const net::Endpoint& address,
             std::function<void(const protocol::Datagram&)> on_query,
             std::function<void(Fd client)> on_client);

    void answer(const protocol::Datagram& answer) const;
    net::Endpoint listener() const { return net::local_endpoint(tcp_); }

private:
    void translate_ports() const;

    net::Endpoint address_;
    Fd udp_, tcp_;
    net::netlink::Socket rules_owner_;
    EventLoop::Watch udp_watch_;
    Acceptor::Watch tcp_watch_;
};

}  // namespace runcell::guest
