#include "executor/host/localhost_relay.h"

#include "base/acceptor.h"
#include "base/background.h"
#include "base/descriptor_limit.h"
#include "base/relay.h"
#include "container/identity.h"
#include "executor/network/namespace.h"
#include "executor/network/uplink.h"
#include "net/policy/localhost.h"

namespace runcell::executor {
namespace {

// A child makes them, since an ordinary user could not come back to the host's namespace.
std::vector<Fd> listen_inside(const std::set<net::Endpoint>& endpoints, const Process& first) {
    Child visitor = spawn({}, [&](Channel& parent) {
        enter_network_namespace(HeldNamespaces(first));
        for (const Fd& listener : net::listen_at_all(endpoints)) parent.send(Done{}, {listener.get()});
        return 0;
    });
    std::vector<Fd> listeners;
    while (visitor.channel.receive_unless_closed<Done>()) listeners.push_back(visitor.channel.take_fd());
    visitor.process.reap();
    return listeners;
}

}  // namespace

void relay_localhost(const net::PolicyFilterPlan& plan, const Process& first) {
    const std::set<net::Endpoint> endpoints =
        net::relayed_endpoints(plan.policy, Uplink::guest_address(false));
    if (endpoints.empty()) return;
    Child relay = spawn({}, [&](Channel& creator) {
        go_into_background("runcell-ports", {creator.socket().get(), first.pidfd().get(), plan.reached.get(),
                                             plan.proxy.socket().get()});
        claim_descriptors();
        const std::vector<Fd> listeners = listen_inside(endpoints, first);
        container::keep_capabilities(0);

        EventLoop loop;
        Acceptor acceptor(loop);
        RelayedPairs pairs(loop);
        net::DestinationLog reached(duplicate(plan.reached.get()));
        const auto join_to_host = [&](Fd client) {
            if (Fd server =
                    net::dial_relayed(plan.policy, net::local_endpoint(client).port, plan.proxy, reached))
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
