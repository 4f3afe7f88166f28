#include "executor/vm/network/relay.h"

#include <linux/capability.h>
#include <sched.h>
#include <unistd.h>

#include "base/async_channel.h"
#include "base/file.h"
#include "container/identity.h"
#include "executor/network/namespace.h"
#include "executor/network/uplink.h"
#include "net/policy/frame_filter.h"
#include "net/policy/localhost.h"
#include "net/relay/port_mirror.h"
#include "net/relay/published_ports.h"
#include "net/relay/resolver_relay.h"
#include "net/wiring/survey.h"
#include "sandbox/confinement.h"

namespace runcell::executor::vm {
namespace {

using protocol::NetworkOrder;
using protocol::StreamHeader;

bool may_bind_low_ports_of_host(const oci::Spec& spec) {
    return !spec.namespaces.has(CLONE_NEWUSER) &&
           (spec.process.capabilities.bounding & container::capability_set({CAP_NET_BIND_SERVICE})) != 0;
}

class NetworkRelay {
public:
    // Acquires everything that it will need.
    NetworkRelay(NetworkRelayPlan& plan, bool host_network, MonitorLink& monitor)
        : monitor_(monitor), tells_redirects_(!host_network && plan.place.has_present_guest) {
        if (host_network)
            uplink_.emplace(!plan.policy_filter || net::opens_host_loopback(plan.policy_filter->policy));
        if (plan.policy_filter) {
            published_.emplace(
                loop_, plan.policy_filter->policy,
                [this](const Fd& connection, std::uint16_t port) { relay_published(connection, port); });
            policy_filter_.emplace(loop_, std::move(*plan.policy_filter),
                                   uplink_ ? net::parse_address(Uplink::gateway) : std::nullopt);
        }
        if (uplink_) {
            attach_port(Uplink::guest_state().links.front().tag, uplink_->take_frames());
            uplink_watch_ = loop_.watch(uplink_->process().pidfd(), EPOLLIN,
                                        [](std::uint32_t) { fail("slirp4netns ended"); });
            if (!policy_filter_) resolvers_.allow(net::find_resolvers(udp_table_));
        }
        channel_.attach(std::move(plan.channel));
    }

    void run(Channel& supervisor) {
        const auto ending = loop_.watch(monitor_.socket(), EPOLLIN, [&](std::uint32_t) { loop_.stop(); });
        supervisor_watch_ =
            loop_.watch(supervisor.socket(), EPOLLIN, [&](std::uint32_t) { hear(supervisor); });
        loop_.run();
    }

private:
    struct FilteredPort {
        Fd frames;
        std::optional<net::FrameFilter> filter;
    };

    void attach_port(std::uint16_t tag, Fd frames) {
        if (policy_filter_) {
            std::pair<Fd, Fd> ends = net::make_frame_sockets();
            FilteredPort& port = filtered_ports_[tag];
            port.frames = std::exchange(frames, std::move(ends.first));
            port.filter.emplace(*policy_filter_, std::move(ends.second), port.frames);
        }
        monitor_.ask(protocol::AttachPort{tag}, {frames.get()});
    }

    void hear(Channel& supervisor) {
        const auto request = supervisor.receive_unless_closed<protocol::MonitorRequest>();
        if (!request) {
            supervisor_watch_ = {};
            if (!uplink_ && !filtered_ports_.empty()) loop_.stop();  // The taps' rules went with it.
            return;
        }
        try {
            if (const auto* attach = std::get_if<protocol::AttachPort>(&*request)) {
                attach_port(attach->tag, supervisor.take_fd());
            } else {
                monitor_.ask(*request);
                filtered_ports_.erase(std::get<protocol::DetachPort>(*request).tag);
            }
            supervisor.send(Done{});
        } catch (const std::runtime_error& error) {
            supervisor.send_failure(error.what());
        }
    }

    void hear_guest(const protocol::NetworkReport& report) {
        if (const auto* listening = std::get_if<protocol::Listening>(&report)) return mirror(*listening);
        if (const auto* request = std::get_if<protocol::DialServer>(&report)) return dial(*request);
        resolve(std::get<protocol::Datagram>(report));
    }

    void mirror(const protocol::Listening& listening) {
        guests_listeners_ = listening.endpoints;
        // Under a policy, a guest takes none of the host's own ports.
        if (!uplink_ || !policy_filter_) {
            for (const std::string& failure : ports_.mirror(listening.endpoints))
                warnings_.add("relay a port: " + failure);
        }
        channel_.send(NetworkOrder(protocol::Mirrored{}));
    }

    void dial(const protocol::DialServer& request) {
        const net::Endpoint& server = request.server;
        const Fd stream =
            policy_filter_ ? policy_filter_->dial_relayed(server.port) : resolvers_for(server).dial(server);
        if (!stream ||
            !monitor_.relay(stream, {.kind = StreamHeader::Kind::outbound, .ticket = request.ticket}))
            channel_.send(NetworkOrder(protocol::Refused{request.ticket}));
    }

    void resolve(const protocol::Datagram& query) {
        if (!policy_filter_) return resolvers_for(query.resolver).ask(query);
        policy_filter_->resolve(
            query.bytes, [this, resolver = query.resolver, client = query.client](const std::string& bytes) {
                answer({resolver, client, bytes});
            });
    }

    void answer(const protocol::Datagram& datagram) {
        if (!channel_.congested()) channel_.send(NetworkOrder(datagram));
    }

    // A namespace may have gained this one since it was last read. Under a policy, none is allowed.
    net::ResolverRelay& resolvers_for(const net::Endpoint& wanted) {
        if (!policy_filter_ && !uplink_ && !resolvers_.allows(wanted))
            resolvers_.allow(net::find_resolvers(udp_table_));
        return resolvers_;
    }

    void relay_inbound(const Fd& connection) {
        net::Endpoint target = net::local_endpoint(connection);
        // A server that trusts its loopback must not take a stranger for a neighbour.
        if (uplink_ && !net::is_loopback(target))
            target.address = Uplink::guest_address(target.is_v6 != 0).address;
        StreamHeader header{StreamHeader::Kind::inbound, target};
        // A mesh's proxy asks where each connection was going.
        if (const net::Endpoint original = tells_redirects_ ? net::original_destination(connection) : target;
            original != target && !net::is_loopback(original) &&
            (net::is_loopback(target) || !ports_.listens_at(target)))
            header = {StreamHeader::Kind::redirected, original, target.port};
        if (!monitor_.relay(connection, header)) warnings_.add("relay a port: too many connections");
    }

    // A server that listens on "localhost" may have taken only one of its two addresses.
    void relay_published(const Fd& connection, std::uint16_t port) {
        const auto listens = [&](bool is_v6) {
            return std::ranges::any_of(guests_listeners_, [&](const net::Endpoint& listener) {
                return listener.port == port && (listener.is_v6 != 0) == is_v6;
            });
        };
        const net::Endpoint target =
            net::localhost_endpoints(port).at(listens(true) && !listens(false) ? 1 : 0);
        if (!monitor_.relay(connection, {StreamHeader::Kind::inbound, target}))
            warnings_.add("relay a port: too many connections");
    }

    MonitorLink& monitor_;
    const bool tells_redirects_;
    EventLoop loop_;
    Fd udp_table_ = open_file("/proc/self/net/udp", O_RDONLY);
    std::optional<net::PolicyFilter> policy_filter_;
    std::optional<Uplink> uplink_;
    std::map<std::uint16_t, FilteredPort> filtered_ports_;  // By tag.
    std::optional<net::PublishedPorts> published_;
    std::vector<net::Endpoint> guests_listeners_;
    EventLoop::Watch uplink_watch_, supervisor_watch_;
    AsyncChannel channel_{loop_, protocol::guest_message_limit, [this](std::string_view report) {
                              hear_guest(decode<protocol::NetworkReport>(report));
                          }};
    net::PortMirror ports_{loop_, [this](Fd connection) { relay_inbound(connection); }};
    net::ResolverRelay resolvers_{loop_, [this](const protocol::Datagram& datagram) { answer(datagram); }};
    NetworkWarnings warnings_;
};

}  // namespace

Child spawn_network_relay(const SupervisorContext& context, const HeldNamespaces& namespaces,
                          NetworkRelayPlan& plan) {
    std::vector<int> kept{namespaces.user.get(), namespaces.network.get(), plan.channel.get()};
    if (const auto& filter = plan.policy_filter)
        std::ranges::copy(filter->descriptors(), std::back_inserter(kept));
    const NetworkPlace place = plan.place;
    const auto body = [&](Channel& supervisor, MonitorLink& monitor) {
        if (!place.is_runtimes_own) enter_network_namespace(namespaces);
        for (const Fd* held : {&namespaces.user, &namespaces.network}) ::close(held->get());
        NetworkRelay relay(plan, place.is_hosts, monitor);
        sandbox::confine_network_relay(place.is_hosts,
                                       !place.is_hosts || may_bind_low_ports_of_host(context.spec));
        supervisor.send(Done{});
        try {
            relay.run(supervisor);
        } catch (const std::exception& error) {
            monitor.end_vm(format("network: {}", error.what()));
        }
    };
    return spawn_helper("runcell-network", context.subject, context.spec.process, kept, body);
}

}  // namespace runcell::executor::vm
