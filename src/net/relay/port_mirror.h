#pragma once

#include <functional>
#include <map>
#include <vector>

#include "base/acceptor.h"
#include "net/endpoint.h"

namespace runcell::net {

// Listens in this namespace wherever the guest listens in its own.
class PortMirror {
public:
    using OnConnection = std::function<void(Fd connection)>;

    PortMirror(EventLoop& loop, OnConnection on_connection)
        : acceptor_(loop), on_connection_(std::move(on_connection)) {}

    // Returns why each that could not be opened was not. They are tried again next time.
    std::vector<std::string> mirror(const std::vector<Endpoint>& endpoints);

    bool listens_at(const Endpoint& address) const {
        return listeners_.contains(address);
    }  // And not at a wildcard.

private:
    struct Listener {
        Fd socket;
        Acceptor::Watch watch;
    };

    Acceptor acceptor_;
    OnConnection on_connection_;
    std::map<Endpoint, Listener> listeners_;
};

}  // namespace runcell::net
