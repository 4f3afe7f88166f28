#include "executor/vm/network/agent.h"

#include <sched.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <set>

#include "base/async_channel.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/text.h"
#include "executor/network/namespace.h"
#include "executor/network/uplink.h"
#include "executor/vm/network/namespace_wiring.h"
#include "net/policy/localhost.h"
#include "net/relay/port_mirror.h"
#include "net/relay/resolver_relay.h"
#include "sandbox/confinement.h"

namespace runcell::executor::vm {
namespace {

using protocol::NetworkOrder;
using protocol::StreamHeader;

class NetworkAgent {
public:
    // Acquires everything that it will need.
    NetworkAgent(const NetworkAgentPlan& plan, MonitorLink& monitor, Channel& waiter)
        : monitor_(monitor), waiter_(waiter) {
        if (plan.host_network)
            uplink_.emplace(plan.policy_filter && net::opens_host_loopback(plan.policy_filter->policy));
        if (plan.policy_filter) localhost_ports_ = net::localhost_ports(plan.policy_filter->policy);
        if (plan.policy_filter)
            policy_filter_.emplace(loop_, std::move(*plan.policy_filter),
                                   uplink_ ? net::parse_address(Uplink::gateway) : std::nullopt);
        if (uplink_) {
            attach_uplink();
            source_watch_ = loop_.watch(uplink_->process().pidfd(), EPOLLIN,
                                        [](std::uint32_t) { fail("slirp4netns ended"); });
        } else {
            wiring_.emplace(monitor, "/tun", policy_filter_ ? &*policy_filter_ : nullptr);
            source_watch_ = loop_.watch(wiring_->changes(), EPOLLIN, [this](std::uint32_t) { refresh(); });
            poll_firewall(*wiring_);
        }
        std::pair<Fd, Fd> ends = make_socket_pair();
        monitor.tell(protocol::RegisterNetworkAgent{}, {ends.second.get()});
        channel_.attach(std::move(ends.first));
    }

    void run(bool has_news) {
        const auto ending = loop_.watch(monitor_.socket(), EPOLLIN, [&](std::uint32_t) { loop_.stop(); });
        waiter_watch_ = loop_.watch(waiter_.socket(), EPOLLIN, [&](std::uint32_t) { hear_waiter(); });
        if (has_news) refresh();
        loop_.run();
    }

private:
    void attach_uplink() {
        Fd frames = uplink_->take_frames();
        if (policy_filter_) {
            std::pair<Fd, Fd> ends = net::make_frame_sockets();
            uplink_frames_ = std::exchange(frames, std::move(ends.first));
            uplink_filter_.emplace(*policy_filter_, std::move(ends.second), uplink_frames_);
        }
        monitor_.ask(protocol::AttachPort{Uplink::guest_state().links.front().tag}, {frames.get()});
    }

    void answer_by_policy(const protocol::Datagram& query) {
        policy_filter_->resolve(
            query.bytes, [this, resolver = query.resolver, client = query.client](const std::string& answer) {
                if (!channel_.congested())
                    channel_.send(NetworkOrder(protocol::Datagram{resolver, client, answer}));
            });
    }

    void hear_waiter() {
        const std::optional<bool> has_news = waiter_.receive_unless_closed<bool>();
        if (!has_news) {
            waiter_watch_ = {};
        } else if (*has_news || !wiring_) {
            awaited_ = true;
            refresh();
        } else {
            tell_waiter(wiring_->check_firewall());
        }
    }

    void tell_waiter(const std::string& failure) {
        if (failure.empty()) return waiter_.send(Done{});
        waiter_.send_failure(failure);
    }

    // Only nftables announces its changes, and only once it is loaded.
    void poll_firewall(NamespaceWiring& wiring) {
        timer_ = Fd(check(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "make a timer"));
        const itimerspec every_second{{1}, {1}};
        check(::timerfd_settime(timer_.get(), 0, &every_second, nullptr), "set a timer");
        timer_watch_ = loop_.watch(timer_, EPOLLIN, [this, &wiring](std::uint32_t) {
            clear_event(timer_);
            review_firewall(wiring);
        });
    }

    void hear_nftables(NamespaceWiring& wiring) {
        const Fd* changes = wiring.firewall_changes();
        if (nftables_watch_ || changes == nullptr) return;
        nftables_watch_ =
            loop_.watch(*changes, EPOLLIN, [this, &wiring](std::uint32_t) { review_firewall(wiring); });
    }

    void review_firewall(NamespaceWiring& wiring) {
        const std::string objection = wiring.check_firewall();
        if (objection.empty() != wiring.is_cut_off()) return;
        if (objection.empty()) return refresh();
        warn(objection);
        wiring.cut_off();  // At once: a refresh may have to wait for the guest.
    }

    // One Configure at a time: changes that come meanwhile are taken together afterwards.
    void refresh() {
        stale_ = configuring_;
        if (wiring_) source_watch_.set_events(configuring_ ? 0 : std::uint32_t{EPOLLIN});
        if (configuring_) return;
        NamespaceWiring::Outcome outcome =
            wiring_ ? wiring_->follow() : NamespaceWiring::Outcome{Uplink::guest_state()};
        if (wiring_) hear_nftables(*wiring_);
        outcome.state.servers = net::find_resolvers(udp_table_);
        if (!policy_filter_) resolvers_.allow(outcome.state.servers);
        for (const std::uint16_t port : localhost_ports_)
            std::ranges::copy(net::localhost_endpoints(port), std::back_inserter(outcome.state.servers));
        host_failure_ = outcome.failure;
        if (outcome.state == sent_ && guest_failure_.empty()) return settle();
        sent_ = std::move(outcome.state);
        configuring_ = true;
        monitor_.tell(protocol::OpenNetworkChannel{});
        channel_.send(
            NetworkOrder(protocol::Configure{random_value<protocol::Seed>(), wall_time().count(), sent_}));
    }

    void settle() {
        const std::string& failure = host_failure_.empty() ? guest_failure_ : host_failure_;
        if (std::exchange(awaited_, false)) return tell_waiter(failure);
        if (!failure.empty()) warn(failure);
    }

    Fd dial(const net::Endpoint& server) const {
        return localhost_ports_.contains(server.port) ? net::dial_localhost(server.port)
                                                      : resolvers_.dial(server);
    }

    void hear_guest(std::string_view report) {
        const Overloaded handle{
            [&](const protocol::Configured& outcome) {
                if (!std::exchange(configuring_, false)) fail("the guest answered what was not asked");
                guest_failure_ = printable(outcome.failure.substr(0, 500));
                return stale_ ? refresh() : settle();
            },
            [&](const protocol::Listening& listening) {
                // Under a policy, a guest takes none of the host's own ports.
                if (uplink_filter_) return;
                for (const std::string& failure : ports_.mirror(listening.endpoints))
                    warn("relay a port: " + failure);
                channel_.send(NetworkOrder(protocol::Mirrored{}));
            },
            [&](const protocol::DialServer& request) {
                const Fd stream = dial(request.server);
                if (!stream ||
                    !monitor_.relay(stream, {.kind = StreamHeader::Kind::outbound, .ticket = request.ticket}))
                    channel_.send(NetworkOrder(protocol::Refused{request.ticket}));
            },
            [&](const protocol::OrderRefused& refusal) { fail("{}", printable(refusal.reason)); },
            [&](const protocol::Datagram& query) {
                policy_filter_ ? answer_by_policy(query) : resolvers_.ask(query);
            }};
        std::visit(handle, decode<protocol::NetworkReport>(report));
    }

    void relay_inbound(const Fd& connection) {
        net::Endpoint target = net::local_endpoint(connection);
        // A server that trusts its loopback must not take a stranger for a neighbour.
        if (uplink_ && !net::is_loopback(target))
            target.address = Uplink::guest_address(target.is_v6 != 0).address;
        if (!monitor_.relay(connection, {StreamHeader::Kind::inbound, target}))
            warn("relay a port: too many connections");
    }

    // A guest can cause these, so each is said once and there is an end to them.
    void warn(const std::string& message) {
        constexpr std::size_t warning_limit = 32;
        if (warnings_.size() < warning_limit && warnings_.insert(message).second)
            log::warning("network: " + message);
    }

    MonitorLink& monitor_;
    Channel& waiter_;
    EventLoop loop_;
    Fd udp_table_ = open_file("/proc/self/net/udp", O_RDONLY);
    std::optional<net::PolicyFilter> policy_filter_;
    std::optional<NamespaceWiring> wiring_;
    std::optional<Uplink> uplink_;
    Fd uplink_frames_;
    std::optional<net::FrameFilter> uplink_filter_;
    std::set<std::uint16_t> localhost_ports_;
    Fd timer_;
    EventLoop::Watch source_watch_, waiter_watch_, timer_watch_;
    std::optional<EventLoop::Watch> nftables_watch_;
    AsyncChannel channel_{loop_, protocol::guest_message_limit,
                          [this](std::string_view report) { hear_guest(report); }, [this] { loop_.stop(); }};
    net::PortMirror ports_{loop_, [this](Fd connection) { relay_inbound(connection); }};
    net::ResolverRelay resolvers_{loop_, [this](const protocol::Datagram& answer) {
                                      if (!channel_.congested()) channel_.send(NetworkOrder(answer));
                                  }};

    protocol::NetworkState sent_;
    bool configuring_ = false, stale_ = false, awaited_ = false;
    std::string host_failure_, guest_failure_;
    std::set<std::string> warnings_;
};

}  // namespace

void run_network_agent(const NetworkAgentPlan& plan, MonitorLink& monitor, Channel& waiter) {
    if (!plan.own_namespace) enter_network_namespace(plan.first);
    ::close(plan.first.pidfd().get());
    std::optional<NetworkAgent>
        agent;  // Outlives the report of a failure, and so its rules outlive the guest.
    try {
        agent.emplace(plan, monitor, waiter);
        // Whatever changes from now on is announced.
        const bool has_news =
            !plan.host_network && net::QuickSurvey(open_file("/proc", O_PATH)).sees_anything();
        sandbox::confine_network_agent(plan.host_network, plan.low_ports);
        agent->run(has_news);
    } catch (const ChannelBroken&) {
        throw;
    } catch (const std::exception& error) {
        waiter.send_failure(error.what());
        monitor.tell(protocol::AbortGuest{format("network: {}", error.what())});
        wait_readable({monitor.socket().get()});
    }
}

}  // namespace runcell::executor::vm
