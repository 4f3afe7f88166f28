#include "guest/network/stream_router.h"

#include <sys/socket.h>

#include "guest/vsock.h"

namespace runcell::guest {

using protocol::StreamHeader;

StreamRouter::StreamRouter(EventLoop& loop) : loop_(loop), listener_(listen_for_host(protocol::router_port)) {
    listener_watch_ = acceptor_.watch(listener_, 0, [this](Fd connection) { take(std::move(connection)); });
}

void StreamRouter::hang_up() {
    callers_.clear();
    held_.clear();
    joined_.clear();
}

std::optional<protocol::Ticket> StreamRouter::hold(Fd client) {
    if (held_.size() >= protocol::ticket_limit) return std::nullopt;
    held_[++last_ticket_] = std::move(client);
    return last_ticket_;
}

void StreamRouter::take(Fd connection) {
    if (!is_from_host(connection)) return;
    std::list<Caller> fresh(1);  // Kept only once it is watched.
    const auto caller = fresh.begin();
    caller->connection = std::move(connection);
    caller->watch =
        loop_.watch(caller->connection, EPOLLIN, [this, caller](std::uint32_t) { read_header(caller); });
    callers_.splice(callers_.end(), fresh);
}

void StreamRouter::read_header(std::list<Caller>::iterator caller) {
    char buffer[sizeof(StreamHeader)];
    const ssize_t count =
        ::recv(caller->connection.get(), buffer, sizeof buffer - caller->header.size(), MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) return;
    if (count > 0 && caller->header.append(buffer, count).size() < sizeof buffer) return;
    caller->watch = {};
    try {
        if (count > 0) route(decode<StreamHeader>(caller->header), std::move(caller->connection));
    } catch (const SystemError&) {
        // A shortage costs this stream, and not the machine.
    }
    callers_.erase(caller);
}

void StreamRouter::route(const StreamHeader& header, Fd connection) {
    switch (header.kind) {
    case StreamHeader::Kind::network_channel:
        return on_network_channel(std::move(connection));
    case StreamHeader::Kind::inbound:
        return on_inbound(header.target, std::move(connection));
    case StreamHeader::Kind::redirected:
        return on_redirected(header.target, static_cast<std::uint16_t>(header.ticket), std::move(connection));
    case StreamHeader::Kind::socket_channel:
        return;
    case StreamHeader::Kind::outbound:
        if (auto client = held_.extract(header.ticket))
            join(std::move(client.mapped()), std::move(connection));
        return;
    }
}

}  // namespace runcell::guest
