#include "virtio/vsock_connection.h"

#include <sys/socket.h>

#include <algorithm>

#include "base/error.h"

namespace runcell::virtio::vsock {
namespace {

constexpr std::uint32_t packet_limit = 64 << 10;
constexpr std::uint32_t input_events = EPOLLIN | EPOLLRDHUP;

msghdr message_of(std::span<const iovec> pieces) {
    return {.msg_iov = const_cast<iovec*>(pieces.data()), .msg_iovlen = pieces.size()};
}

}  // namespace

Connection::Connection(EventLoop& loop, Fd socket, std::uint32_t host_port, std::uint32_t guest_port,
                       std::uint32_t credit, std::string greeting, std::function<void()> on_progress)
    : socket_(std::move(socket)),
      host_port_(host_port),
      guest_port_(guest_port),
      buffer_size_(credit),
      greeting_(std::move(greeting)) {
    watch_ = loop.watch(socket_, 0, [this, on_progress = std::move(on_progress)](std::uint32_t events) {
        on_socket(events);
        on_progress();
    });
}

// Closing a socket that has unread input would show the peer an error in place of the end of the stream.
Connection::~Connection() {
    if ((host_stopped_ & stops_sending) != 0) return;
    if (guest_stopped_told_ != stops_both) ::shutdown(socket_.get(), SHUT_RDWR);
    char unread[16 << 10];
    const iovec piece{unread, sizeof unread};
    msghdr message = message_of({&piece, 1});
    while (::recvmsg(socket_.get(), &message, MSG_DONTWAIT) > 0) continue;
}

void Connection::receive(const Header& header, ScatterList& payload) {
    if (phase_ == Phase::owing_reset || phase_ == Phase::closed) return;
    if (header.operation == Operation::reset) return lose_guest();

    const bool answers = header.operation == Operation::response;
    if (phase_ != (answers ? Phase::requested : Phase::established)) return reset();
    guest_buffer_size_ = header.buffer_size;
    guest_forwarded_ = header.forwarded;

    switch (header.operation) {
    case Operation::response:
        phase_ = Phase::established;
        break;
    case Operation::data:
        if (header.length > payload.size() || header.length > buffer_size_ - backlog_.size()) return reset();
        if ((guest_stopped_ & stops_sending) != 0) return reset();
        payload.truncate(header.length);
        forward(payload);
        break;
    case Operation::shutdown:
        stop_guest(header.flags & stops_both);
        if (guest_stopped_ == stops_both) phase_ = Phase::owing_reset;  // That is how a close is confirmed.
        break;
    case Operation::credit_request:
        credit_requested_ = true;
        break;
    case Operation::credit_update:
        break;
    default:
        return reset();
    }
    update_watch();
}

bool Connection::may_have_packet() const {
    if (phase_ == Phase::closed) return false;
    return phase_ == Phase::unsent || phase_ == Phase::owing_reset || can_read() ||
           host_stopped_ != host_stopped_told_ || owes_credit();
}

std::optional<Header> Connection::next_packet(ScatterList room) {
    std::optional<Header> header;
    if (phase_ == Phase::unsent) {
        header = packet(Operation::request);
        phase_ = Phase::requested;
    } else if (phase_ == Phase::owing_reset) {
        header = packet(Operation::reset);
        phase_ = Phase::closed;
    } else if (const std::size_t length = can_read() ? read_from_host(room) : 0; length > 0) {
        header = packet(Operation::data);
        header->length = static_cast<std::uint32_t>(length);
        sent_ += header->length;
    } else if (host_stopped_ != host_stopped_told_) {
        header = packet(Operation::shutdown);
        header->flags = host_stopped_told_ = host_stopped_;
        if (host_stopped_ == stops_both) phase_ = Phase::closed;
    } else if (owes_credit()) {
        header = packet(Operation::credit_update);
    }
    update_watch();
    return header;
}

void Connection::lose_guest() {
    phase_ = Phase::closed;
    stop_guest(stops_both);
    update_watch();
}

void Connection::reset() {
    lose_guest();
    phase_ = Phase::owing_reset;
}

void Connection::on_socket(std::uint32_t events) {
    if ((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) {
        input_ = Input::ending;
    } else if ((events & EPOLLIN) != 0) {
        input_ = input_ == Input::empty ? Input::readable : Input::held;
    }
    if ((events & (EPOLLHUP | EPOLLERR)) != 0) {
        hung_up_ = true;
        host_stopped_ |= stops_receiving;
    }
    flush_backlog();
    update_watch();
}

void Connection::update_watch() {
    std::uint32_t events = EPOLLHUP;  // Noticed even while neither direction moves.
    if (wants_input() && (input_ == Input::empty || input_ == Input::readable)) events |= input_events;
    if (!backlog_.empty()) events |= EPOLLOUT;
    watch_.set_events(hung_up_ || finished() ? 0 : events);
}

void Connection::forward(ScatterList& data) {
    received_ += static_cast<std::uint32_t>(data.size());
    if (backlog_.empty()) data.skip(write_to_host(data.pieces(), data.size()));
    const std::size_t held = backlog_.size();
    backlog_.resize(held + data.size());
    data.read(backlog_.data() + held, data.size());
}

void Connection::flush_backlog() {
    if (backlog_.empty()) return;
    const iovec piece{backlog_.data(), backlog_.size()};
    backlog_.erase(0, write_to_host({&piece, 1}, backlog_.size()));
    if (!backlog_.empty()) return;
    backlog_.shrink_to_fit();
    pass_on_shutdown();
}

// Returns how many bytes are dealt with. Those for a peer that has stopped receiving are dropped.
std::size_t Connection::write_to_host(std::span<const iovec> pieces, std::size_t size) {
    if ((host_stopped_ & stops_receiving) == 0) {
        const msghdr message = message_of(pieces);
        const ssize_t count = ::sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count >= 0 || errno == EAGAIN) {
            size = std::max<ssize_t>(count, 0);
        } else {
            host_stopped_ |= stops_receiving;
        }
    }
    forwarded_ += static_cast<std::uint32_t>(size);
    return size;
}

std::size_t Connection::read_from_host(ScatterList& room) {
    room.truncate(std::min(credit(), packet_limit));
    if (!greeting_.empty()) {
        const std::size_t size = std::min(greeting_.size(), room.size());
        room.write(greeting_.data(), size);
        greeting_.erase(0, size);
        return size;
    }
    msghdr message = message_of(room.pieces());
    const ssize_t count = ::recvmsg(socket_.get(), &message, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN)) {
        host_stopped_ |= stops_sending;
    } else if (count < 0 || (static_cast<std::size_t>(count) < room.size() && input_ != Input::ending)) {
        input_ = Input::empty;
    }
    return std::max<ssize_t>(count, 0);
}

void Connection::stop_guest(std::uint32_t directions) {
    guest_stopped_ |= directions;
    pass_on_shutdown();
}

void Connection::pass_on_shutdown() {
    const std::uint32_t due = backlog_.empty() ? guest_stopped_ : guest_stopped_ & stops_receiving;
    if (std::exchange(guest_stopped_told_, due) == due) return;
    ::shutdown(socket_.get(), due == stops_both ? SHUT_RDWR : due == stops_sending ? SHUT_WR : SHUT_RD);
}

bool Connection::wants_input() const {
    return (host_stopped_ & stops_sending) == 0 && (guest_stopped_ & stops_receiving) == 0;
}

bool Connection::can_read() const {
    return wants_input() && input_ != Input::empty && credit() > 0;
}

std::uint32_t Connection::credit() const {
    return guest_buffer_size_ - std::min(sent_ - guest_forwarded_, guest_buffer_size_);
}

// Every packet carries credit; one is sent just for that when the guest has used half of what it knows of.
// Linux uses no more credit than the size of its own buffer.
bool Connection::owes_credit() const {
    const std::uint32_t window = std::min(buffer_size_, guest_buffer_size_);
    return credit_requested_ || (forwarded_ != forwarded_told_ && received_ - forwarded_told_ >= window / 2);
}

Header Connection::packet(Operation operation) {
    forwarded_told_ = forwarded_;
    credit_requested_ = false;
    return {.source_port = host_port_,
            .target_port = guest_port_,
            .operation = operation,
            .buffer_size = buffer_size_,
            .forwarded = forwarded_};
}

}  // namespace runcell::virtio::vsock
