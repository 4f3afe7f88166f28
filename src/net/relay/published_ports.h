#pragma once

#include <list>

#include "base/acceptor.h"
#include "net/policy/policy.h"

namespace runcell::net {

// Listens on this namespace's loopback for the ports that a policy publishes.
class PublishedPorts {
public:
    using OnConnection = std::function<void(Fd connection, std::uint16_t port_inside)>;

    PublishedPorts(EventLoop& loop, const Policy& policy, const OnConnection& on_connection);

private:
    struct Listener {
        Fd socket;
        Acceptor::Watch watch;
    };

    Acceptor acceptor_;
    std::list<Listener> listeners_;
};

}  // namespace runcell::net
