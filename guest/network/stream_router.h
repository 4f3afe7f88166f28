#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>

#include "base/acceptor.h"
#include "base/relay.h"
#include "protocol/network.h"

namespace runcell::guest {

// Takes the connections of protocol/network.h, and joins streams to sockets in the guest.
class StreamRouter {
public:
    using Taker = std::function<void(Fd connection)>;

    explicit StreamRouter(EventLoop& loop);

    Acceptor& acceptor() { return acceptor_; }  // It serves all of the init's listeners.

    Taker on_network_channel;
    std::function<void(const protocol::Endpoint& target, Fd connection)> on_inbound;

    std::function<void(const protocol::Endpoint& original, std::uint16_t port, Fd connection)> on_redirected;

    // Keeps a client until the host connects with the ticket, or refuses it. Closes it if too many wait.
    std::optional<protocol::Ticket> hold(Fd client);
    void refuse(protocol::Ticket ticket) { held_.erase(ticket); }

    void join(Fd one, Fd other) { joined_.join(std::move(one), std::move(other)); }

    void hang_up();  // Drops every stream, and every client that waits for one.

private:
    struct Caller {
        Fd connection;
        EventLoop::Watch watch;
        std::string header;
    };

    void take(Fd connection);
    void read_header(std::list<Caller>::iterator caller);
    void route(const protocol::StreamHeader& header, Fd connection);

    EventLoop& loop_;
    Acceptor acceptor_{loop_};
    Fd listener_;
    Acceptor::Watch listener_watch_;
    std::list<Caller> callers_;
    std::map<protocol::Ticket, Fd> held_;
    protocol::Ticket last_ticket_ = 0;
    RelayedPairs joined_{loop_};
};

}  // namespace runcell::guest
