#include "executor/vm/network/router.h"

#include <sched.h>
#include <unistd.h>

#include <csignal>

#include "container/user_namespace.h"
#include "net/policy/frame_filter.h"
#include "net/wiring/routing.h"
#include "sandbox/confinement.h"

namespace runcell::executor::vm {

RouterProcess::RouterProcess(const SupervisorContext& context, const HeldNamespaces& namespaces,
                             MonitorLink& taker, std::vector<protocol::Link> links)
    : taker_(taker), links_(std::move(links)) {
    std::vector<net::Router::Port> ports;
    std::vector<Fd> guests_ends;
    std::vector<int> kept{namespaces.user.get(), namespaces.network.get()};
    for (const protocol::Link& link : links_) {
        std::pair<Fd, Fd> ends = net::make_frame_sockets();
        kept.push_back(ends.first.get());
        ports.push_back({link.index, link.address, std::move(ends.first)});
        guests_ends.push_back(std::move(ends.second));
    }
    const auto body = [&](Channel& supervisor, MonitorLink& monitor) {
        enter_network_namespace(namespaces);
        // Where the container has users of its own, the guest's ids are those.
        if (::setns(namespaces.user.get(), CLONE_NEWUSER) == 0) container::become_namespace_root();
        for (const Fd* held : {&namespaces.user, &namespaces.network}) ::close(held->get());
        EventLoop loop;
        const net::Router router(loop, std::move(ports));
        const auto ending = loop.watch(monitor.socket(), EPOLLIN, [&](std::uint32_t) { loop.stop(); });
        sandbox::confine_router();
        supervisor.send(Done{});
        loop.run();
    };
    Child child = spawn_helper("runcell-router", context.subject, context.spec.process, kept, body);
    try {
        MonitorLink(child.channel.take_socket(), context.await_readable).await();
        for (std::size_t index = 0; index < links_.size(); ++index)
            taker.ask(protocol::AttachPort{links_[index].tag}, {guests_ends[index].get()});
    } catch (const std::exception&) {
        child.process.signal(SIGKILL);
        child.process.reap();
        throw;
    }
    process_ = std::move(child.process);
}

RouterProcess::~RouterProcess() {
    process_.signal(SIGKILL);
    process_.reap();
}

void RouterProcess::detach() {
    for (const protocol::Link& link : links_) taker_.ask(protocol::DetachPort{link.tag});
}

}  // namespace runcell::executor::vm
