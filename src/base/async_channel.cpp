#include "base/async_channel.h"

#include <sys/socket.h>

namespace runcell {

using Length = std::uint32_t;

void AsyncChannel::attach(Fd socket) {
    watch_ = {};
    input_.clear();
    socket_ = std::move(socket);
    watch_ = loop_.watch(socket_, EPOLLIN, [this](std::uint32_t events) {
        if ((events & EPOLLOUT) != 0) flush();
        if (events != EPOLLOUT) receive();
    });
    flush();
}

void AsyncChannel::detach() {
    watch_ = {};
    socket_ = Fd();
    output_.clear();
}

void AsyncChannel::send_encoded(std::string_view message) {
    if (output_.size() > backlog_limit) fail("the other end has stopped reading");
    output_.append(encode(static_cast<Length>(message.size()))).append(message);
    if (socket_) flush();
}

void AsyncChannel::flush() {
    if (!output_.empty()) {
        const ssize_t count =
            ::send(socket_.get(), output_.data(), output_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        // After any other error, receive() is about to find the end.
        if (count >= 0 || errno != EAGAIN) output_.erase(0, count >= 0 ? count : output_.size());
    }
    watch_.set_events(output_.empty() ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

void AsyncChannel::receive() {
    char buffer[16 << 10];
    const ssize_t count = ::recv(socket_.get(), buffer, sizeof buffer, MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0) {
        watch_ = {};
        socket_ = Fd();
        return on_end_();
    }
    input_.append(buffer, count);
    while (input_.size() >= sizeof(Length)) {
        const auto length = decode<Length>(std::string_view(input_).substr(0, sizeof(Length)));
        if (length > size_limit_) fail("a message of {} bytes is over the limit of {}", length, size_limit_);
        if (input_.size() - sizeof(Length) < length) return;
        const std::string message = input_.substr(sizeof(Length), length);
        input_.erase(0, sizeof(Length) + length);
        on_message_(message);
    }
}

}  // namespace runcell
