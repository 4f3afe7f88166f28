#include "guest/network.h"

#include "base/overloaded.h"
#include "guest/system.h"
#include "guest/vsock.h"

namespace runcell::guest {

using protocol::NetworkReport;

Network::Network(EventLoop& loop, Switchboard& switchboard)
    : loop_(loop),
      switchboard_(switchboard),
      line_(loop, protocol::host_message_limit, [this](std::string_view order) { obey(order); }),
      listener_watch_(loop, [this] { report_listeners(); }) {
    switchboard.on_network_line = [this](Fd connection) {
        line_.attach(std::move(connection));
        if (listeners_changed_) report_listeners();
    };
    switchboard.on_inbound = [this](const net::Endpoint& target, Fd connection) {
        connect_inbound(target, std::move(connection));
    };
}

void Network::start_afresh() {
    const bool may_have_listeners = line_.attached() || listeners_changed_;
    line_.detach();
    switchboard_.hang_up();
    resolvers_.clear();
    if (const std::string failure = links_.apply({}); !failure.empty()) fail("network: {}", failure);
    configured_ = true;
    awaits_mirror_ = listeners_changed_ = false;
    if (may_have_listeners) report_listeners();
}

void Network::obey(std::string_view order) {
    const Overloaded handle{[&](const protocol::Configure& wanted) { configure(wanted); },
                            [&](const protocol::Refused& refusal) { switchboard_.refuse(refusal.ticket); },
                            [&](const protocol::Datagram& answer) {
                                const auto resolver = resolvers_.find(answer.resolver);
                                if (resolver != resolvers_.end()) resolver->second.answer(answer);
                            },
                            [&](const protocol::Mirrored&) {
                                awaits_mirror_ = false;
                                if (listeners_changed_) report_listeners();
                            }};
    std::visit(handle, decode<protocol::NetworkOrder>(order));
}

void Network::configure(const protocol::Configure& order) {
    protocol::Configured outcome;
    try {
        if (!std::exchange(configured_, true)) refresh(order.seed, order.wall_time_ns);
        outcome.failure = links_.apply(order.state);
        serve_resolvers(order.state.resolvers);
    } catch (const std::exception& error) {
        outcome.failure = error.what();
    }
    line_.send(NetworkReport(outcome));
}

void Network::serve_resolvers(const std::vector<net::Endpoint>& addresses) {
    std::erase_if(resolvers_,
                  [&](const auto& entry) { return std::ranges::count(addresses, entry.first) == 0; });
    for (const net::Endpoint& address : addresses) {
        const auto on_query = [this](const protocol::Datagram& query) {
            if (!line_.congested()) line_.send(NetworkReport(query));
        };
        const auto on_client = [this, address](Fd client) {
            if (const auto ticket = switchboard_.hold(std::move(client)))
                line_.send(NetworkReport(protocol::DialResolver{*ticket, address}));
        };
        resolvers_.try_emplace(address, loop_, address, on_query, on_client);
    }
}

// One report at a time, however fast a workload opens and closes its ports.
void Network::report_listeners() {
    const bool first_change = !std::exchange(listeners_changed_, true);
    if (!line_.attached() && first_change) call_host(protocol::call_port);
    if (!line_.attached() || awaits_mirror_) return;
    listeners_changed_ = false;

    std::vector<net::Endpoint> endpoints = listening_endpoints();
    for (const auto& [address, resolver] : resolvers_) std::erase(endpoints, resolver.listener());
    // One more than the host takes, so that it can tell and warn.
    endpoints.resize(std::min(endpoints.size(), protocol::listener_limit + 1));
    awaits_mirror_ = true;
    line_.send(NetworkReport(protocol::Listening{std::move(endpoints)}));
}

void Network::connect_inbound(const net::Endpoint& target, Fd connection) {
    if (resolvers_.contains(target)) return;  // It would go straight back out.
    try {
        switchboard_.join(net::open_client(SOCK_STREAM, target), std::move(connection));
    } catch (const SystemError&) {
        report_listeners();  // The host seems not to know that this one has closed.
    }
}

}  // namespace runcell::guest
