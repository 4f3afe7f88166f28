#include "guest/network/network.h"

#include "base/file.h"
#include "base/overloaded.h"
#include "guest/system.h"
#include "guest/vsock.h"

namespace runcell::guest {

using protocol::NetworkReport;

Network::Network(EventLoop& loop, StreamRouter& router)
    : loop_(loop),
      router_(router),
      channel_(loop, protocol::host_message_limit, [this](std::string_view order) { obey(order); }),
      listener_watch_(loop, [this] { report_listeners(); }) {
    channel_.on_unknown = [this](const UnknownData& cause) {
        channel_.send(NetworkReport(protocol::OrderRefused{cause.what()}));
    };
    router.on_network_channel = [this](Fd connection) {
        channel_.attach(std::move(connection));
        if (listeners_changed_) report_listeners();
    };
    router.on_inbound = [this](const net::Endpoint& target, Fd connection) {
        connect_inbound(target, std::move(connection));
    };
    router.on_redirected = [this](const net::Endpoint& original, std::uint16_t port, Fd connection) {
        router_.join(redirector_.connect(original, port), std::move(connection));
    };
}

void Network::start_afresh() {
    const bool may_have_listeners = channel_.attached() || listeners_changed_;
    channel_.detach();
    router_.hang_up();
    resolvers_.clear();
    host_ports_.clear();
    if (const std::string failure = links_.apply({}); !failure.empty()) fail("network: {}", failure);
    configured_ = true;
    awaits_mirror_ = listeners_changed_ = false;
    if (may_have_listeners) report_listeners();
}

void Network::share_host_loopback(bool shared) {
    if (std::exchange(shares_host_loopback_, shared) != shared)
        write_setting("/sys/module/host_loopback/parameters/enabled", shared ? "1" : "0");
}

void Network::obey(std::string_view order) {
    const Overloaded handle{[&](const protocol::Configure& wanted) { configure(wanted); },
                            [&](const protocol::Refused& refusal) { router_.refuse(refusal.ticket); },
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
        stand_in_for(order.state.servers);
    } catch (const std::exception& error) {
        outcome.failure = error.what();
    }
    channel_.send(NetworkReport(outcome));
}

void Network::stand_in_for(const std::vector<net::Endpoint>& addresses) {
    const auto is_gone = [&](const auto& entry) { return std::ranges::count(addresses, entry.first) == 0; };
    std::erase_if(resolvers_, is_gone);
    std::erase_if(host_ports_, is_gone);
    for (const net::Endpoint& address : addresses) {
        const auto on_query = [this](const protocol::Datagram& query) {
            if (!channel_.congested()) channel_.send(NetworkReport(query));
        };
        const auto on_client = [this, address](Fd client) {
            if (const auto ticket = router_.hold(std::move(client)))
                channel_.send(NetworkReport(protocol::DialServer{*ticket, address}));
        };
        if (address.port == protocol::dns_port) {
            resolvers_.try_emplace(address, loop_, router_.acceptor(), address, on_query, on_client);
        } else if (!host_ports_.contains(address)) {
            HostPort port{net::open_server(SOCK_STREAM, address)};
            port.watch = router_.acceptor().watch(port.listener, SOCK_NONBLOCK, on_client);
            host_ports_.emplace(address, std::move(port));
        }
    }
}

// One report at a time, however fast a workload opens and closes its ports.
void Network::report_listeners() try {
    const bool first_change = !std::exchange(listeners_changed_, true);
    if (!channel_.attached() && first_change) call_host(protocol::call_port);
    if (!channel_.attached() || awaits_mirror_) return;

    std::vector<net::Endpoint> endpoints = listening_endpoints();
    listeners_changed_ = false;
    for (const auto& [address, resolver] : resolvers_) std::erase(endpoints, resolver.listener());
    // One more than the host takes, so that it can tell and warn.
    endpoints.resize(std::min(endpoints.size(), protocol::listener_limit + 1));
    awaits_mirror_ = true;
    channel_.send(NetworkReport(protocol::Listening{std::move(endpoints)}));
} catch (const SystemError&) {
    listeners_changed_ = false;  // After a shortage, the next change reports them all.
}

void Network::connect_inbound(const net::Endpoint& target, Fd connection) {
    if (resolvers_.contains(target)) return;  // It would go straight back out.
    // So would one for a port that has just closed. See firmware/patches/host-loopback.patch.
    constexpr std::uint32_t stays_inside = 0x80000000;
    try {
        router_.join(net::open_client(SOCK_STREAM, target, shares_host_loopback_ ? stays_inside : 0),
                     std::move(connection));
    } catch (const SystemError&) {
        report_listeners();  // The host seems not to know that this one has closed.
    }
}

}  // namespace runcell::guest
