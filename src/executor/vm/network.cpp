#include "executor/vm/network.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/stat.h>

#include "base/socket.h"
#include "container/identity.h"
#include "executor/policing.h"
#include "executor/vm/network_keeper.h"

namespace runcell::executor::vm {
namespace {

bool may_bind_low_ports_of_host(const oci::Spec& spec) {
    const oci::Capabilities& sets = spec.process.capabilities;
    return !spec.namespaces.has(CLONE_NEWUSER) &&
           (sets.bounding & container::capability_set({CAP_NET_BIND_SERVICE})) != 0;
}

void await(Channel& keeper, bool has_news, Timeout timeout) {
    try {
        keeper.send(has_news);
    } catch (const ChannelBroken&) {
        // It may have said why it ended.
    }
    try {
        keeper.receive<Done>(timeout);
    } catch (const ChannelBroken&) {
        throw;
    } catch (const std::exception& error) {
        fail("network: {}", error.what());
    }
}

}  // namespace

NetworkGate::NetworkGate(Channel keeper, const Fd& proc, bool host_network) : keeper_(std::move(keeper)) {
    if (!host_network) glance_.emplace(proc);
}

void NetworkGate::pass() {
    if (glance_) await(keeper_, has_news(), {});
}

std::vector<int> NetworkGate::descriptors() const {
    std::vector<int> held = glance_ ? glance_->descriptors() : std::vector<int>();
    held.push_back(keeper_.socket().get());
    return held;
}

Network::Network(const oci::Namespaces& namespaces)
    : namespaces_(namespaces), host_network_(is_on_host_network(namespaces)) {
    std::pair<Fd, Fd> ends = make_socket_pair();
    keeper_ = Channel(std::move(ends.first), protocol::reply_limit);
    far_end_ = Channel(std::move(ends.second));
}

void Network::start_keeper(const Subject& subject, const Launch& launch, const Creation& creation,
                           const Process& first) {
    Channel waiter = std::move(far_end_);
    std::optional<net::GatePlan> gate;
    if (creation.policy) gate.emplace(prepare_gate(subject, creation, host_network_));
    const KeeperPlan plan{.first = first,
                          .gate = gate,
                          .own_namespace = is_runtimes_own(namespaces_),
                          .host_network = host_network_,
                          .low_ports = !host_network_ || may_bind_low_ports_of_host(launch.spec)};
    spawn_helper(
        "runcell-network", subject, launch, creation, waiter,
        {first.pidfd().get(), gate ? gate->lookups.socket().get() : -1, gate ? gate->refusals.get() : -1},
        [&](MonitorLink& monitor) { keep_network(plan, monitor, waiter); });
}

void Network::await_keeper(bool has_news, Timeout timeout) {
    // One that was there before may be another VM's.
    if (has_news || !namespaces_.creates(CLONE_NEWNET)) await(keeper_, true, timeout);
}

}  // namespace runcell::executor::vm
