#include "net/relay/published_ports.h"

#include "net/policy/localhost.h"

namespace runcell::net {

PublishedPorts::PublishedPorts(EventLoop& loop, const Policy& policy, const OnConnection& on_connection)
    : acceptor_(loop) {
    for (const PublishedPort port : policy.published) {
        const auto pass_on = [on_connection, port](Fd connection) {
            on_connection(std::move(connection), port.inside);
        };
        for (Fd& socket : listen_on_localhost(port.on_host)) {
            Listener& listener = listeners_.emplace_back(Listener{std::move(socket)});
            listener.watch = acceptor_.watch(listener.socket, SOCK_NONBLOCK, pass_on);
        }
    }
}

}  // namespace runcell::net
