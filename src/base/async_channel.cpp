#include "base/async_channel.h"

#include <sys/socket.h>

namespace runcell {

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
    output_.append(frame::make(message));
    if (socket_) flush();
}

void AsyncChannel::flush() {
    if (!output_.empty()) {
        iovec bytes{output_.data(), output_.size()};
        const msghdr message{.msg_iov = &bytes, .msg_iovlen = 1};  // The monitor may call only this form.
        const ssize_t count = ::sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
        // After any other error, receive() is about to find the end.
        if (count >= 0 || errno != EAGAIN) output_.erase(0, count >= 0 ? count : output_.size());
    }
    watch_.set_events(output_.empty() ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

void AsyncChannel::receive() {
    char buffer[16 << 10];
    iovec room{buffer, sizeof buffer};
    msghdr received{.msg_iov = &room, .msg_iovlen = 1};
    const ssize_t count = ::recvmsg(socket_.get(), &received, MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0) {
        watch_ = {};
        socket_ = Fd();
        return on_end_();
    }
    input_.append(buffer, count);
    while (input_.size() >= sizeof(frame::Size)) {
        const std::size_t size = frame::body_size(input_, size_limit_);
        if (input_.size() - sizeof(frame::Size) < size) return;
        const std::string message = input_.substr(sizeof(frame::Size), size);
        input_.erase(0, sizeof(frame::Size) + size);
        try {
            on_message_(message);
        } catch (const UnknownData& cause) {
            if (!on_unknown) throw;
            on_unknown(cause);
        }
    }
}

}  // namespace runcell
