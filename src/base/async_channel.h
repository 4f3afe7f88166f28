#pragma once

#include <functional>
#include <string>

#include "base/event_loop.h"
#include "base/frame.h"

namespace runcell {

// Messages both ways over a stream socket. Neither end ever waits for the other, so both may talk at once.
class AsyncChannel {
public:
    static constexpr std::size_t congestion = 256 << 10;
    static constexpr std::size_t backlog_limit = 4 << 20;

    using OnMessage = std::function<void(std::string_view encoded)>;

    // A longer message than `size_limit` throws from the loop. Neither handler may destroy the channel.
    AsyncChannel(
        EventLoop& loop, std::size_t size_limit, OnMessage on_message, std::function<void()> on_end = [] {})
        : loop_(loop),
          size_limit_(size_limit),
          on_message_(std::move(on_message)),
          on_end_(std::move(on_end)) {}
    AsyncChannel(const AsyncChannel&) = delete;
    AsyncChannel& operator=(const AsyncChannel&) = delete;

    void attach(Fd socket);  // What was sent until now has waited for this.
    void detach();           // Without a word, and forgetting what was unsent.
    bool attached() const { return static_cast<bool>(socket_); }

    // Throws if the other end has left more than backlog_limit unread.
    template <class T>
    void send(const T& message) {
        send_encoded(encode(message));
    }
    void send_encoded(std::string_view message);

    bool congested() const { return output_.size() > congestion; }  // Time to drop what may be lost.

    // Takes what `on_message` could not decode. Without it, that throws from the loop.
    std::function<void(const UnknownData&)> on_unknown;

private:
    void flush();
    void receive();

    EventLoop& loop_;
    const std::size_t size_limit_;
    OnMessage on_message_;
    std::function<void()> on_end_;
    Fd socket_;
    EventLoop::Watch watch_;
    std::string input_, output_;
};

}  // namespace runcell
