#include "guest/network_switchboard.h"

#include <sys/socket.h>
// After sys/socket.h, which it needs.
#include <linux/vm_sockets.h>

namespace runcell::guest {
namespace {

using protocol::Greeting;

Fd vsock_socket() {
    return Fd(check(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a vsock socket"));
}

}  // namespace

Switchboard::Switchboard(EventLoop& loop) : loop_(loop), listener_(vsock_socket()) {
    const sockaddr_vm address{
        .svm_family = AF_VSOCK, .svm_port = protocol::switchboard_port, .svm_cid = VMADDR_CID_ANY};
    check(::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind vsock");
    check(::listen(listener_.get(), SOMAXCONN), "listen on vsock");
    listener_watch_ = loop.watch(listener_, EPOLLIN, [this](std::uint32_t) { accept(); });
}

// The attempt is the message: the host refuses it at once.
void Switchboard::call_host() {
    const sockaddr_vm address{
        .svm_family = AF_VSOCK, .svm_port = protocol::call_port, .svm_cid = VMADDR_CID_HOST};
    [[maybe_unused]] const int refused =
        ::connect(vsock_socket().get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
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
    sockaddr_vm peer{};
    socklen_t size = sizeof peer;
    Fd connection(::accept4(listener_.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC));
    if (!connection || peer.svm_cid != VMADDR_CID_HOST) return;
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
