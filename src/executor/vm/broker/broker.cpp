#include "executor/vm/broker/broker.h"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "container/identity.h"
#include "container/user_namespace.h"
#include "executor/vm/network/helper.h"
#include "sandbox/confinement.h"

namespace runcell::executor::vm {
namespace {

using container::capability_set;

// In a namespace that an ordinary user mapped, groups cannot be set, and stay as they are for the container.
void become_caller(const fs::Endpoint& endpoint) {
    container::use_capabilities(capability_set({CAP_SETGID, CAP_SETUID}));
    if ((::setgroups(endpoint.groups.size(), endpoint.groups.data()) < 0 && errno != EPERM) ||
        ::setegid(endpoint.gid) < 0 || ::seteuid(endpoint.uid) < 0)
        fs::refuse(EACCES);
    container::use_capabilities(endpoint.overrides_modes ? capability_set({CAP_DAC_OVERRIDE}) : 0);
}

void serve(Channel& monitor, const Fd& own_descriptors) {
    while (const auto endpoint = monitor.receive_unless_closed<fs::Endpoint>()) {
        try {
            const Fd top = monitor.take_fd();
            become_caller(*endpoint);
            const Fd opened = fs::open_endpoint(own_descriptors, top, *endpoint);
            monitor.send(BrokerReply{}, {opened.get()});
        } catch (const SystemError& failure) {
            monitor.send(BrokerReply{failure.code()});
        }
        monitor.send(Done{});
    }
}

Child spawn_broker(const SupervisorContext& context, const Fd& users) {
    const auto body = [&](Channel& monitor, MonitorLink&) {
        if (::setns(users.get(), CLONE_NEWUSER) == 0) {
            container::become_namespace_root();
        } else if (errno != EINVAL) {  // That says that it is this one.
            throw SystemError(errno, "join the container's user namespace");
        }
        ::close(users.get());
        serve(monitor, sandbox::confine_broker());
    };
    return spawn_helper("runcell-broker", context.subject, context.spec.process, {users.get()}, body);
}

}  // namespace

BrokerStarter::BrokerStarter(const SupervisorContext& context, const HeldNamespaces& namespaces, Fd monitor)
    : context_(context), namespaces_(namespaces), monitor_(std::move(monitor)) {
    set_nonblocking(monitor_.socket());  // A monitor that does not read must not hold up the deadline.
    watch_ = context.loop.watch(monitor_.socket(), EPOLLIN, [this](std::uint32_t) { hear_monitor(); });
}

void BrokerStarter::hear_monitor() try {
    if (char byte = 0; ::recv(monitor_.socket().get(), &byte, 1, 0) != 1) {
        watch_ = {};
        return;
    }
    stop();
    Child broker = spawn_broker(context_, namespaces_.user);
    broker_ = std::move(broker.process);
    monitor_.send(Done{}, {broker.channel.socket().get()});
} catch (const std::runtime_error& error) {
    if (!monitor_.send_failure(error.what())) watch_ = {};
}

void BrokerStarter::stop() {
    const std::optional<Process> broker = std::exchange(broker_, std::nullopt);
    if (!broker) return;
    broker->signal(SIGKILL);
    broker->reap();
}

}  // namespace runcell::executor::vm
