#include "executor/vm/network/network.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/stat.h>

#include "base/socket.h"
#include "container/identity.h"
#include "executor/network/policing.h"
#include "executor/vm/network/agent.h"

namespace runcell::executor::vm {
namespace {

bool may_bind_low_ports_of_host(const oci::Spec& spec) {
    const oci::Capabilities& sets = spec.process.capabilities;
    return !spec.namespaces.has(CLONE_NEWUSER) &&
           (sets.bounding & container::capability_set({CAP_NET_BIND_SERVICE})) != 0;
}

void await(Channel& agent, bool has_news, Timeout timeout) {
    try {
        agent.send(has_news);
    } catch (const ChannelBroken&) {
        // It may have said why it ended.
    }
    try {
        agent.receive<Done>(timeout);
    } catch (const ChannelBroken&) {
        throw;
    } catch (const std::exception& error) {
        fail("network: {}", error.what());
    }
}

}  // namespace

NetworkBarrier::NetworkBarrier(Channel agent, const Fd& proc, bool host_network) : agent_(std::move(agent)) {
    if (!host_network) survey_.emplace(proc);
}

void NetworkBarrier::pass() {
    if (survey_) await(agent_, has_news(), {});
}

std::vector<int> NetworkBarrier::descriptors() const {
    std::vector<int> held = survey_ ? survey_->descriptors() : std::vector<int>();
    held.push_back(agent_.socket().get());
    return held;
}

Network::Network(const oci::Namespaces& namespaces)
    : namespaces_(namespaces), host_network_(is_on_host_network(namespaces)) {
    std::pair<Fd, Fd> ends = make_socket_pair();
    agent_ = Channel(std::move(ends.first), protocol::reply_limit);
    far_end_ = Channel(std::move(ends.second));
}

void Network::start_agent(const Subject& subject, const Launch& launch, const Creation& creation,
                          const Process& first) {
    Channel waiter = std::move(far_end_);
    std::optional<net::PolicyFilterPlan> policy_filter;
    if (creation.policy) policy_filter.emplace(prepare_policy_filter(subject, creation, host_network_));
    const NetworkAgentPlan plan{.first = first,
                                .policy_filter = policy_filter,
                                .own_namespace = is_runtimes_own(namespaces_),
                                .host_network = host_network_,
                                .low_ports = !host_network_ || may_bind_low_ports_of_host(launch.spec)};
    spawn_helper("runcell-network", subject, launch, creation, waiter,
                 {first.pidfd().get(), policy_filter ? policy_filter->lookups.socket().get() : -1,
                  policy_filter ? policy_filter->refusals.get() : -1},
                 [&](MonitorLink& monitor) { run_network_agent(plan, monitor, waiter); });
}

void Network::await_agent(bool has_news, Timeout timeout) {
    // One that was there before may be another VM's.
    if (has_news || !namespaces_.creates(CLONE_NEWNET)) await(agent_, true, timeout);
}

}  // namespace runcell::executor::vm
