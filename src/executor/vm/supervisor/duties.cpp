#include "executor/vm/supervisor/duties.h"

#include <csignal>

#include "base/log.h"
#include "executor/network/policing.h"
#include "executor/vm/broker/broker.h"
#include "executor/vm/launch/pod.h"
#include "executor/vm/launch/pod_cpus.h"
#include "executor/vm/supervisor/network_watch.h"

namespace runcell::executor::vm {
namespace {

class VmDuties final : public Duties {
public:
    VmDuties(const SupervisorContext& context, const VmMemory& memory, std::optional<NetworkPlace> place)
        : subject_(context.subject), memory_(memory), oom_(context.take_descriptor()) {
        oom_watch_ = context.loop.watch(oom_, EPOLLIN, [this](std::uint32_t) { hear_of_oom_kill(); });
        if (!place) return;
        monitor_.emplace(0, context.take_descriptor());
        slow_to_close_ = context.take_descriptor();
        const HeldNamespaces& namespaces = namespaces_.emplace(context.first);
        broker_.emplace(context, namespaces, context.take_descriptor());
        Fd waiter = context.take_descriptor();
        Fd orders = context.take_descriptor();
        NetworkRelayPlan relay{*place, context.take_descriptor()};
        if (context.policy) {
            relay.policy_filter.emplace(net::PolicyFilterPlan{
                *context.policy, Channel(context.take_descriptor()), context.take_descriptor(),
                context.take_descriptor(),
                context.policy->proxied.empty() ? Channel() : Channel(context.take_descriptor())});
        }
        network_.emplace(context, namespaces, std::move(waiter), std::move(orders), std::move(relay));
    }

    std::optional<Process> survivor() override {
        if (!monitor_ || !has_members(subject_.folder)) return std::nullopt;
        return monitor_->share();
    }

    // Destroying a KVM machine sleeps for about 10 ms, in whichever process lets go of it last. That is to be
    // this one, so that neither the cgroup nor a command waits.
    Fd finish() override {
        if (!monitor_) release_cpus(subject_.folder);
        if (monitor_ && !monitor_->wait_for_exit(std::chrono::seconds(1))) {
            monitor_->signal(SIGKILL);
            monitor_->wait_for_exit();
        }
        return std::move(slow_to_close_);
    }

private:
    void hear_of_oom_kill() {
        oom_watch_ = {};
        const Fd stand_in = std::move(oom_);
        try {
            if (char byte = 0; ::recv(stand_in.get(), &byte, 1, MSG_PEEK) > 0)
                repeat_oom_kills(subject_, memory_, stand_in);
        } catch (const SystemError& error) {
            log::warning(format("repeat an OOM kill on the host: {}", error.what()));
        }
    }

    const Subject subject_;
    const VmMemory memory_;
    Fd oom_;
    EventLoop::Watch oom_watch_;
    std::optional<Process> monitor_;
    Fd slow_to_close_;
    std::optional<HeldNamespaces> namespaces_;
    std::optional<BrokerStarter> broker_;
    std::optional<NetworkWatch> network_;
};

}  // namespace

void hand_over_duties(const Subject& subject, const Creation& creation, SupervisorSockets& sockets,
                      SpawnedMonitor* monitor, NetworkPlace place) {
    const Fd oom = std::move(sockets.oom.second), waiter = std::move(sockets.network.second);
    if (monitor == nullptr) return creation.hand_to_supervisor({oom.get()});
    const MonitorSockets ends = std::move(monitor->supervisors_ends);
    std::vector<int> all{oom.get(),
                         monitor->child.process.pidfd().get(),
                         ends.slow_to_close.get(),
                         ends.broker.get(),
                         waiter.get(),
                         ends.network_orders.get(),
                         ends.network_relay.get()};
    if (!creation.policy) return creation.hand_to_supervisor(all);
    const net::PolicyFilterPlan filter = prepare_policy_filter(subject, creation, place.is_hosts);
    std::ranges::copy(filter.descriptors(), std::back_inserter(all));
    creation.hand_to_supervisor(all);
}

std::unique_ptr<Duties> take_up_vm_duties(const SupervisorContext& context, const VmMemory& memory,
                                          std::optional<NetworkPlace> place) {
    return std::make_unique<VmDuties>(context, memory, place);
}

}  // namespace runcell::executor::vm
