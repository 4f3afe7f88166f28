#include "net/relay/port_mirror.h"

#include <set>

namespace runcell::net {

std::vector<std::string> PortMirror::mirror(const std::vector<Endpoint>& endpoints) {
    std::vector<std::string> failures;
    std::set<Endpoint> wanted;
    for (const Endpoint& endpoint : endpoints) {
        if (wanted.size() == protocol::listener_limit) {
            failures.push_back(format("only {} ports are relayed", protocol::listener_limit));
            break;
        }
        if (endpoint.port != 0) wanted.insert(endpoint);
    }
    std::erase_if(listeners_, [&](const auto& entry) { return !wanted.contains(entry.first); });
    for (const Endpoint& endpoint : wanted) {
        if (listeners_.contains(endpoint)) continue;
        try {
            Listener listener{open_server(SOCK_STREAM, endpoint)};
            listener.watch = acceptor_.watch(listener.socket, SOCK_NONBLOCK, on_connection_);
            listeners_.emplace(endpoint, std::move(listener));
        } catch (const SystemError& error) {
            failures.emplace_back(error.what());
        }
    }
    return failures;
}

}  // namespace runcell::net
