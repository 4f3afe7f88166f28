#include "executor/host/policy_enforcement.h"

#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
#include <sys/epoll.h>
// After the C library's, which it defers to.
#include <linux/rtnetlink.h>

#include "base/background.h"
#include "base/descriptor_limit.h"
#include "base/relay.h"
#include "container/identity.h"
#include "executor/host/localhost_relay.h"
#include "executor/network/namespace.h"
#include "executor/network/policing.h"
#include "executor/network/uplink.h"
#include "net/policy/frame_filter.h"
#include "net/policy/localhost.h"
#include "net/policy/packet_queue.h"
#include "net/relay/published_ports.h"
#include "net/wiring/links.h"
#include "net/wiring/tap.h"

namespace runcell::executor {
namespace {

Fd make_interface() {
    const protocol::NetworkState state = Uplink::guest_state();
    std::string name = state.links.front().name;
    Fd tap = net::open_tap(name, false);
    const net::netlink::Socket routes(NETLINK_ROUTE);
    const int index = net::link_index(routes, name);
    net::change_link(routes, index, IFF_UP, IFF_UP, net::netlink::number(IFLA_MTU, state.links.front().mtu));
    for (const protocol::NetworkEntry& entry : state.entries) {
        try {
            routes.perform(net::request_for(entry, index, "configure the container's interface"));
        } catch (const SystemError& error) {
            if (error.code() != EACCES && error.code() != EOPNOTSUPP) throw;  // The host has no IPv6.
        }
    }
    return tap;
}

void run_until_end(EventLoop& loop, const Process& first, const Channel& creator) {
    container::keep_capabilities(container::capability_set({CAP_NET_ADMIN}));
    const auto ending = loop.watch(first.pidfd(), EPOLLIN, [&](std::uint32_t) { loop.stop(); });
    creator.send(Done{});
    loop.run();
}

void filter_uplink(net::PolicyFilterPlan plan, const Process& first, const Channel& creator) {
    EventLoop loop;
    Uplink uplink(net::opens_host_loopback(plan.policy));
    const Fd frames = uplink.take_frames();
    RelayedPairs pairs(loop);
    const net::PublishedPorts published(loop, plan.policy, [&](Fd client, std::uint16_t port) {
        if (Fd server = net::dial_localhost(port)) pairs.join(std::move(client), std::move(server));
    });
    claim_descriptors();
    enter_network_namespace(HeldNamespaces(first));
    net::PolicyFilter policy_filter(loop, std::move(plan), net::parse_address(Uplink::gateway));
    const net::FrameFilter frame_filter(policy_filter, make_interface(), frames);
    run_until_end(loop, first, creator);
}

void filter_namespace(net::PolicyFilterPlan plan, const Process& first, const Channel& creator) {
    EventLoop loop;
    enter_network_namespace(HeldNamespaces(first));
    net::PolicyFilter policy_filter(loop, std::move(plan), std::nullopt);
    const net::PacketQueue queue(policy_filter);
    try {
        run_until_end(loop, first, creator);
    } catch (const ChannelBroken&) {
        first.wait_for_exit();  // A delete ends the lookups a moment before the container.
    }
    queue.open_up();
}

}  // namespace

void check_can_be_policed(const oci::Process& process) {
    const oci::Capabilities& sets = process.capabilities;
    if (((sets.bounding | sets.permitted | sets.inheritable) &
         container::capability_set({CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN})) != 0)
        fail(
            "process.capabilities: on the host executor, a network policy cannot hold against CAP_NET_ADMIN, "
            "CAP_NET_RAW or CAP_SYS_ADMIN: drop them");
}

oci::Spec policed(oci::Spec spec) {
    check_can_be_policed(spec.process);
    oci::Namespaces& namespaces = spec.namespaces;
    if (!namespaces.creates(CLONE_NEWPID))
        fail("linux.namespaces: on the host executor, a network policy needs a new pid namespace");
    if (!is_on_host_network(namespaces)) return spec;
    std::erase_if(namespaces.joined,
                  [](const oci::JoinedNamespace& joined) { return joined.flag == CLONE_NEWNET; });
    namespaces.created |= CLONE_NEWNET;
    return spec;
}

// It ends by itself after the container, since it may have rules to remove.
void enforce_policy(const oci::Spec& asked, const Subject& subject, const Creation& creation,
                    const Process& first) {
    const bool host_network = is_on_host_network(asked.namespaces);
    net::PolicyFilterPlan plan = prepare_policy_filter(subject, creation, host_network);
    const auto filter = host_network ? filter_uplink : filter_namespace;
    Child enforcer = spawn({}, [&](Channel& creator) {
        std::vector<int> kept = plan.descriptors();
        kept.insert(kept.end(), {creator.socket().get(), first.pidfd().get()});
        go_into_background("runcell-network", kept);
        filter(std::move(plan), first, creator);
        return 0;
    });
    within("the network policy cannot be enforced", [&] { enforcer.channel.receive<Done>(); });
    within("relay localhost", [&] { relay_localhost(plan, first); });
}

}  // namespace runcell::executor
