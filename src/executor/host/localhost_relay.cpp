#include "executor/host/localhost_relay.h"

#include "base/acceptor.h"
#include "base/background.h"
#include "base/descriptor_limit.h"
#include "base/relay.h"
#include "container/identity.h"
#include "executor/network/namespace.h"
#include "net/policy/localhost.h"

namespace runcell::executor {
namespace {

// A child makes them, since an ordinary user could not come back to the host's namespace.
std::vector<Fd> listen_inside(const std::set<std::uint16_t>& ports, const Process& first) {
    Child visitor = spawn({}, [&](Channel& parent) {
        enter_network_namespace(HeldNamespaces(first));
        for (const std::uint16_t port : ports) {
            for (const net::Endpoint& endpoint : net::localhost_endpoints(port)) {
                try {
                    parent.send(Done{}, {net::open_server(SOCK_STREAM, endpoint).get()});
                } catch (const SystemError& error) {
                    const bool lacks_ipv6 = error.code() == EAFNOSUPPORT || error.code() == EADDRNOTAVAIL;
                    if (endpoint.is_v6 == 0 || !lacks_ipv6) throw;
                }
            }
        }
        return 0;
    });
    std::vector<Fd> listeners;
    while (visitor.channel.receive_unless_closed<Done>()) listeners.push_back(visitor.channel.take_fd());
    visitor.process.reap();
    return listeners;
}

}  // namespace

void relay_localhost(const net::Policy& policy, const Process& first) {
    const std::set<std::uint16_t> ports = net::localhost_ports(policy);
    if (ports.empty()) return;
    Child relay = spawn({}, [&](Channel& creator) {
        go_into_background("runcell-ports", {creator.socket().get(), first.pidfd().get()});
        claim_descriptors();
        const std::vector<Fd> listeners = listen_inside(ports, first);
        container::keep_capabilities(0);

        EventLoop loop;
        Acceptor acceptor(loop);
        RelayedPairs pairs(loop);
        const auto join_to_host = [&](Fd client) {
            if (Fd server = net::dial_localhost(net::local_endpoint(client).port))
                pairs.join(std::move(client), std::move(server));
        };
        std::vector<Acceptor::Watch> watches;
        watches.reserve(listeners.size());
        for (const Fd& listener : listeners) watches.push_back(acceptor.watch(listener, 0, join_to_host));
        const auto ending = loop.watch(first.pidfd(), EPOLLIN, [&](std::uint32_t) { loop.stop(); });
        creator.send(Done{});
        loop.run();
        return 0;
    });
    relay.channel.receive<Done>();
}

}  // namespace runcell::executor
