#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <vector>

#include "base/event_loop.h"
#include "net/endpoint.h"

namespace runcell::net {

// Carries a guest's queries to the resolvers on this namespace's loopback, and to nothing else there.
class ResolverRelay {
public:
    static constexpr std::size_t client_limit = 128;  // Then the one that asked longest ago is forgotten.

    using OnAnswer = std::function<void(const protocol::Datagram&)>;

    ResolverRelay(EventLoop& loop, OnAnswer on_answer) : loop_(loop), on_answer_(std::move(on_answer)) {}

    void allow(std::vector<Endpoint> resolvers) { resolvers_ = std::move(resolvers); }
    bool allows(const Endpoint& resolver) const { return std::ranges::count(resolvers_, resolver) > 0; }

    void ask(const protocol::Datagram& query);  // It may be lost, as any datagram.
    Fd dial(const Endpoint& resolver) const;    // Empty on failure.

private:
    struct Client {
        Endpoint resolver, address;
        Fd socket;
        EventLoop::Watch watch;
    };

    Fd open(int type, const Endpoint& resolver) const;
    void pass_on_answer(const Client& client) const;

    EventLoop& loop_;
    OnAnswer on_answer_;
    std::vector<Endpoint> resolvers_;
    std::list<Client> clients_;
};

}  // namespace runcell::net
