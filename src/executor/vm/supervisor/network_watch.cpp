#include "executor/vm/supervisor/network_watch.h"

#include <csignal>

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "base/socket.h"
#include "executor/network/namespace.h"
#include "executor/network/uplink.h"
#include "net/policy/localhost.h"
#include "protocol/supervisor.h"

namespace runcell::executor::vm {

using namespace std::chrono_literals;

NetworkWatch::NetworkWatch(const SupervisorContext& context, const HeldNamespaces& namespaces, Fd waiter,
                           Fd orders, NetworkRelayPlan relay_plan)
    : context_(context),
      namespaces_(namespaces),
      relay_plan_(std::move(relay_plan)),
      waiter_(std::move(waiter), 0),
      orders_(
          loop_, protocol::guest_message_limit,
          [this](std::string_view outcome) {
              configuring_ = false;
              guest_failure_ = decode<protocol::Configured>(outcome).failure;
              stale_ ? refresh() : settle();
          },
          [] { throw ChannelBroken("the monitor has ended"); }) {
    orders_.attach(std::move(orders));
    loop_watch_ = context.loop.watch(loop_.fd(), EPOLLIN,
                                     [this](std::uint32_t) { guard([&] { loop_.run_once(0ms); }); });
    guard([&] { begin(); });
}

NetworkWatch::~NetworkWatch() {
    if (!relay_) return;
    relay_->signal(SIGKILL);
    relay_->reap();
}

void NetworkWatch::guard(const std::function<void()>& step) {
    try {
        return step();
    } catch (const ChannelBroken&) {
        // The VM is ending for a reason of its own.
    } catch (const std::exception& error) {
        waiter_.send_failure(error.what());
        if (monitor_) monitor_->end_vm(format("network: {}", error.what()));
    }
    loop_watch_ = {};
    waiter_watch_ = {};
    waiter_ = Channel();
}

void NetworkWatch::in_namespace(const std::function<void()>& step) const {
    relay_plan_.place.is_runtimes_own ? step() : visit_network_namespace(namespaces_, step);
}

void NetworkWatch::begin() {
    monitor_.emplace(connect_at(context_.subject.folder, protocol::monitor_socket), context_.await_readable);
    if (relay_plan_.place.is_hosts || context_.policy) {
        start_relay();
    } else {
        relay_watch_ = loop_.watch(relay_plan_.channel, EPOLLIN, [this](std::uint32_t events) {
            if ((events & EPOLLHUP) != 0) throw ChannelBroken("the monitor has ended");
            start_relay_on_demand();
        });
    }
    in_namespace([&] {
        udp_table_ = open_file("/proc/self/net/udp", O_RDONLY);
        if (relay_plan_.place.is_hosts) return;
        wiring_.emplace(context_.policy ? *relay_link_ : *monitor_, context_.policy.has_value());
        quick_survey_.emplace();
    });
    waiter_watch_ = loop_.watch(waiter_.socket(), EPOLLIN, [this](std::uint32_t) { hear_waiter(); });
    if (!wiring_) return;
    changes_watch_ = loop_.watch(wiring_->changes(), EPOLLIN, [this](std::uint32_t) { refresh(); });
    if (quick_survey_->sees_anything()) refresh();  // Whatever changes from now on is announced.
}

void NetworkWatch::start_relay() {
    Child relay = spawn_network_relay(context_, namespaces_, relay_plan_);
    relay_ = std::move(relay.process);
    relay_watch_ = loop_.watch(relay_->pidfd(), EPOLLIN, [](std::uint32_t) { fail("its relay ended"); });
    relay_plan_.channel = Fd();
    relay_plan_.policy_filter.reset();
    relay_link_.emplace(relay.channel.take_socket(), context_.await_readable).await();
}

// The guest's report waits, so a shortage of processes does not cost a running container its life.
void NetworkWatch::start_relay_on_demand() try { start_relay(); } catch (const SystemError& error) {
    if (relay_) throw;
    warnings_.add(format("start its relay: {}", error.what()));
    relay_watch_.set_events(0);
    relay_retry_.fire_after(1s);
}

void NetworkWatch::hear_waiter() {
    try {
        waiter_.receive<protocol::SyncNetwork>(1s);
    } catch (const std::runtime_error&) {
        waiter_watch_ = {};
        return;
    }
    // `create` and `start` ask once each. A stand-in that has been taken over gets no more work out of us.
    if (++syncs_ == 2) waiter_watch_ = {};
    if (wiring_ && !context_.policy && is_bare()) return tell_waiter({});
    awaited_ = true;
    refresh();
}

bool NetworkWatch::is_bare() const {
    const bool has_changed = has_refreshed_ || wait_readable({wiring_->changes().get()}, 0ms);
    return !(has_changed ? quick_survey_->sees_anything() : quick_survey_->sees_udp_sockets());
}

void NetworkWatch::tell_waiter(const std::string& failure) const {
    if (failure.empty()) return waiter_.send(Done{});
    waiter_.send_failure(failure);
}

// One Configure at a time: changes that come meanwhile are taken together afterwards.
void NetworkWatch::refresh() {
    has_refreshed_ = true;
    stale_ = configuring_;
    if (wiring_) changes_watch_.set_events(configuring_ ? 0 : std::uint32_t{EPOLLIN});
    if (configuring_) return;
    NamespaceWiring::Outcome outcome;
    if (wiring_) {
        in_namespace([&] { outcome = wiring_->follow(); });
        route(outcome.routed);
        watch_firewall(!outcome.state.links.empty());
    } else {
        outcome.state = Uplink::guest_state();
    }
    outcome.state.servers = net::find_resolvers(udp_table_);
    if (context_.policy)
        std::ranges::copy(net::relayed_endpoints(*context_.policy, Uplink::guest_address(false)),
                          std::back_inserter(outcome.state.servers));
    host_failure_ = outcome.failure;
    if (outcome.state == sent_ && guest_failure_.empty()) return settle();
    sent_ = std::move(outcome.state);
    configuring_ = true;
    orders_.send(protocol::NetworkOrder(
        protocol::Configure{random_value<protocol::Seed>(), wall_time().count(), sent_}));
}

void NetworkWatch::settle() {
    const std::string& failure = host_failure_.empty() ? guest_failure_ : host_failure_;
    if (std::exchange(awaited_, false)) return tell_waiter(failure);
    if (!failure.empty()) warnings_.add(failure);
}

// Only nftables announces its changes, and only once it is loaded.
void NetworkWatch::watch_firewall(bool has_interfaces) {
    if (has_interfaces != std::exchange(polls_firewall_, has_interfaces))
        has_interfaces ? firewall_poll_.fire_every(1s) : firewall_poll_.stop();
    const Fd* changes = wiring_->firewall_changes();
    if (nftables_watch_ || changes == nullptr) return;
    nftables_watch_ = loop_.watch(*changes, EPOLLIN, [this](std::uint32_t) { review_firewall(); });
}

// Its taps go at once, since a refresh may have to wait for the guest.
void NetworkWatch::review_firewall() {
    bool has_changed = false;
    in_namespace([&] { has_changed = wiring_->has_firewall_changed(); });
    if (!has_changed) return;
    route({});
    refresh();
}

void NetworkWatch::route(const std::vector<protocol::Link>& links) {
    if (router_ ? router_->links() == links : links.empty()) return;
    router_watch_ = {};
    if (router_) router_->detach();
    router_.reset();
    if (links.empty()) return;
    router_.emplace(context_, namespaces_, context_.policy ? *relay_link_ : *monitor_, links);
    router_watch_ = loop_.watch(router_->pidfd(), EPOLLIN, [](std::uint32_t) { fail("its router ended"); });
}

void sync_network(Channel& supervisor, Timeout timeout) {
    try {
        supervisor.send(protocol::SyncNetwork{});
    } catch (const ChannelBroken&) {
        // It may have said why it gave up.
    }
    try {
        supervisor.receive<Done>(timeout);
    } catch (const PeerFailed& failure) {
        fail("network: {}", failure.what());
    }
}

}  // namespace runcell::executor::vm
