#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>

#include "guest/relay.h"
#include "protocol/network.h"

namespace runcell::guest {

// Takes the connections of protocol/network.h, and joins streams to sockets in the guest.
class Switchboard {
public:
    using Taker = std::function<void(Fd connection)>;

    explicit Switchboard(EventLoop& loop);

    Taker on_network_line;
    std::function<void(const protocol::Endpoint& target, Fd connection)> on_inbound;
    void expect_socket_line(protocol::Ticket ticket, Taker take) { socket_lines_[ticket] = std::move(take); }
    void forget_socket_line(protocol::Ticket ticket) { socket_lines_.erase(ticket); }

    // Keeps a client until the host connects with the ticket, or refuses it. Closes it if too many wait.
    std::optional<protocol::Ticket> hold(Fd client);
    void refuse(protocol::Ticket ticket) { held_.erase(ticket); }

    void join(Fd one, Fd other);

    void hang_up();  // Drops every stream, and every client that waits for one.

private:
    struct Caller {
        Fd connection;
        EventLoop::Watch watch;
        std::string greeting;
    };
    struct Joined {
        std::optional<Relay> forth, back;
    };

    void accept();
    void read_greeting(std::list<Caller>::iterator caller);
    void route(const protocol::Greeting& greeting, Fd connection);

    EventLoop& loop_;
    Fd listener_;
    EventLoop::Watch listener_watch_;
    std::list<Caller> callers_;
    std::map<protocol::Ticket, Taker> socket_lines_;
    std::map<protocol::Ticket, Fd> held_;
    protocol::Ticket last_ticket_ = 0;
    std::list<Joined> joined_;
};

}  // namespace runcell::guest
