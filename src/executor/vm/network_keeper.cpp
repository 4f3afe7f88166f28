#include "executor/vm/network_keeper.h"

#include <sched.h>
#include <unistd.h>

#include <set>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/text.h"
#include "executor/network_namespace.h"
#include "executor/uplink.h"
#include "executor/vm/confinement.h"
#include "executor/vm/network_takeover.h"
#include "net/line.h"
#include "net/port_mirror.h"
#include "net/resolver_relay.h"

namespace runcell::executor::vm {
namespace {

using protocol::Greeting;
using protocol::NetworkOrder;

class Keeper {
public:
    // Acquires everything that it will need.
    Keeper(const KeeperPlan& plan, MonitorLink& monitor, Channel& waiter)
        : monitor_(monitor), waiter_(waiter) {
        if (plan.host_network) uplink_.emplace(plan.gate && net::opens_host_loopback(plan.gate->policy));
        if (plan.gate)
            gate_.emplace(loop_, std::move(*plan.gate),
                          uplink_ ? net::parse_address(Uplink::gateway) : std::nullopt);
        if (uplink_) {
            attach_uplink();
            source_watch_ = loop_.watch(uplink_->process().pidfd(), EPOLLIN,
                                        [](std::uint32_t) { fail("slirp4netns ended"); });
        } else {
            takeover_.emplace(monitor, "/tun", gate_ ? &*gate_ : nullptr);
            source_watch_ = loop_.watch(takeover_->changes(), EPOLLIN, [this](std::uint32_t) { refresh(); });
        }
        std::pair<Fd, Fd> ends = make_socket_pair();
        monitor.tell(KeepNetwork{}, {ends.second.get()});
        line_.attach(std::move(ends.first));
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
        if (gate_) {
            std::pair<Fd, Fd> ends = net::make_frame_sockets();
            uplink_frames_ = std::exchange(frames, std::move(ends.first));
            uplink_sieve_.emplace(*gate_, std::move(ends.second), uplink_frames_);
        }
        monitor_.ask(AttachPort{Uplink::guest_state().links.front().tag, virtio::NetDevice::Framing::plain},
                     {frames.get()});
    }

    void answer_by_policy(const protocol::Datagram& query) {
        gate_->resolve(query.bytes,
                       [this, resolver = query.resolver, client = query.client](const std::string& answer) {
                           if (!line_.congested())
                               line_.send(NetworkOrder(protocol::Datagram{resolver, client, answer}));
                       });
    }

    void hear_waiter() {
        awaited_ = waiter_.receive_unless_closed<Done>().has_value();
        if (awaited_) return refresh();
        waiter_watch_ = {};
    }

    // One Configure at a time: changes that come meanwhile are taken together afterwards.
    void refresh() {
        stale_ = configuring_;
        if (takeover_) source_watch_.set_events(configuring_ ? 0 : std::uint32_t{EPOLLIN});
        if (configuring_) return;
        Takeover::Outcome outcome =
            takeover_ ? takeover_->follow() : Takeover::Outcome{Uplink::guest_state()};
        outcome.state.resolvers = net::find_resolvers(udp_table_);
        if (!gate_) resolvers_.allow(outcome.state.resolvers);
        host_failure_ = outcome.failure;
        if (outcome.state == sent_ && guest_failure_.empty()) return settle();
        sent_ = std::move(outcome.state);
        configuring_ = true;
        monitor_.tell(OpenNetworkLine{});
        line_.send(
            NetworkOrder(protocol::Configure{random_value<protocol::Seed>(), wall_time().count(), sent_}));
    }

    void settle() {
        const std::string& failure = host_failure_.empty() ? guest_failure_ : host_failure_;
        if (!std::exchange(awaited_, false)) {
            if (!failure.empty()) warn(failure);
        } else if (failure.empty()) {
            waiter_.send(Done{});
        } else {
            waiter_.send_failure(failure);
        }
    }

    void hear_guest(std::string_view report) {
        const Overloaded handle{[&](const protocol::Configured& outcome) {
                                    if (!std::exchange(configuring_, false))
                                        fail("the guest answered what was not asked");
                                    guest_failure_ = printable(outcome.failure.substr(0, 500));
                                    return stale_ ? refresh() : settle();
                                },
                                [&](const protocol::Listening& listening) {
                                    // Under a policy, a guest takes none of the host's own ports.
                                    if (uplink_sieve_) return;
                                    for (const std::string& failure : ports_.mirror(listening.endpoints))
                                        warn("relay a port: " + failure);
                                    line_.send(NetworkOrder(protocol::Mirrored{}));
                                },
                                [&](const protocol::DialResolver& request) {
                                    const Fd stream = resolvers_.dial(request.resolver);
                                    if (!stream || !monitor_.relay(stream, {.kind = Greeting::Kind::outbound,
                                                                            .ticket = request.ticket}))
                                        line_.send(NetworkOrder(protocol::Refused{request.ticket}));
                                },
                                [&](const protocol::Datagram& query) {
                                    gate_ ? answer_by_policy(query) : resolvers_.ask(query);
                                }};
        std::visit(handle, decode<protocol::NetworkReport>(report));
    }

    void relay_inbound(const Fd& connection) {
        net::Endpoint target = net::local_endpoint(connection);
        // A server that trusts its loopback must not take a stranger for a neighbour.
        if (uplink_ && !net::is_loopback(target))
            target.address = Uplink::guest_address(target.is_v6 != 0).address;
        if (!monitor_.relay(connection, {Greeting::Kind::inbound, target}))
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
    std::optional<net::Gate> gate_;
    std::optional<Takeover> takeover_;
    std::optional<Uplink> uplink_;
    Fd uplink_frames_;
    std::optional<net::Sieve> uplink_sieve_;
    EventLoop::Watch source_watch_, waiter_watch_;
    net::Line line_{loop_, protocol::guest_message_limit,
                    [this](std::string_view report) { hear_guest(report); }, [this] { loop_.stop(); }};
    net::PortMirror ports_{loop_, [this](Fd connection) { relay_inbound(connection); }};
    net::ResolverRelay resolvers_{loop_, [this](const protocol::Datagram& answer) {
                                      if (!line_.congested()) line_.send(NetworkOrder(answer));
                                  }};

    protocol::NetworkState sent_;
    bool configuring_ = false, stale_ = false, awaited_ = false;
    std::string host_failure_, guest_failure_;
    std::set<std::string> warnings_;
};

}  // namespace

void keep_network(const KeeperPlan& plan, MonitorLink& monitor, Channel& waiter) {
    if (!plan.own_namespace) enter_network_namespace(plan.first);
    ::close(plan.first.pidfd().get());
    std::optional<Keeper> keeper;  // Outlives the report of a failure, and so its rules outlive the guest.
    try {
        keeper.emplace(plan, monitor, waiter);
        // Whatever changes from now on is announced.
        const bool has_news = !plan.host_network && net::Glance(open_file("/proc", O_PATH)).sees_anything();
        confine_network_keeper(plan.host_network, plan.low_ports);
        keeper->run(has_news);
    } catch (const ChannelBroken&) {
        throw;
    } catch (const std::exception& error) {
        waiter.send_failure(error.what());
        monitor.tell(AbortGuest{format("network: {}", error.what())});
        wait_readable({monitor.socket().get()});
    }
}

}  // namespace runcell::executor::vm
