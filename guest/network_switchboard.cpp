#include "guest/network_switchboard.h"

#include <sys/socket.h>

#include "guest/vsock.h"

namespace runcell::guest {

using protocol::Greeting;

Switchboard::Switchboard(EventLoop& loop)
    : loop_(loop), listener_(listen_for_host(protocol::switchboard_port)) {
    listener_watch_ = loop.watch(listener_, EPOLLIN, [this](std::uint32_t) { accept(); });
}

void Switchboard::hang_up() {
    callers_.clear();
    held_.clear();
    joined_.clear();
}

std::optional<protocol::Ticket> Switchboard::hold(Fd client) {
    if (!client || held_.size() >= protocol::ticket_limit) return std::nullopt;
    held_[++last_ticket_] = std::move(client);
    return last_ticket_;
}

void Switchboard::join(Fd one, Fd other) {
    const auto joined = joined_.emplace(joined_.end());
    const auto end_if_done = [this, joined] {
        const auto done = [](const std::optional<Relay>& relay) { return !relay || relay->done(); };
        if (done(joined->forth) && done(joined->back)) joined_.erase(joined);
    };
    joined->forth.emplace(loop_, duplicate(one.get()), duplicate(other.get()), end_if_done);
    joined->back.emplace(loop_, std::move(other), std::move(one), end_if_done);
}

void Switchboard::accept() {
    Fd connection = accept_host(listener_);
    if (!connection) return;
    const auto caller = callers_.insert(callers_.end(), {std::move(connection)});
    caller->watch =
        loop_.watch(caller->connection, EPOLLIN, [this, caller](std::uint32_t) { read_greeting(caller); });
}

void Switchboard::read_greeting(std::list<Caller>::iterator caller) {
    char buffer[sizeof(Greeting)];
    const ssize_t count =
        ::recv(caller->connection.get(), buffer, sizeof buffer - caller->greeting.size(), MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) return;
    if (count > 0 && caller->greeting.append(buffer, count).size() < sizeof buffer) return;
    caller->watch = {};
    if (count > 0) route(decode<Greeting>(caller->greeting), std::move(caller->connection));
    callers_.erase(caller);
}

void Switchboard::route(const Greeting& greeting, Fd connection) {
    switch (greeting.kind) {
    case Greeting::Kind::network_line:
        return on_network_line(std::move(connection));
    case Greeting::Kind::inbound:
        return on_inbound(greeting.target, std::move(connection));
    case Greeting::Kind::socket_line:
        if (const auto line = socket_lines_.extract(greeting.ticket)) line.mapped()(std::move(connection));
        return;
    case Greeting::Kind::outbound:
        if (auto client = held_.extract(greeting.ticket))
            join(std::move(client.mapped()), std::move(connection));
        return;
    }
}

}  // namespace runcell::guest
