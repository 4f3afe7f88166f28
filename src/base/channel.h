#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/archive.h"
#include "base/fd.h"

namespace runcell {

// The other end went away, or did not answer in time.
class ChannelBroken : public std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct Done {};  // The reply that says only that a step succeeded.

// Typed messages over a blocking stream socket. A failure sent by one end is thrown at the other.
// It never reads past a message, so the socket can be handed on afterwards.
class Channel {
public:
    static constexpr std::size_t default_limit = 64 << 20;

    Channel() = default;
    explicit Channel(Fd socket, std::size_t size_limit = default_limit)
        : socket_(std::move(socket)), size_limit_(size_limit) {}

    const Fd& socket() const { return socket_; }
    Fd take_socket() { return std::move(socket_); }

    template <class T>
    void send(const T& message, const std::vector<int>& fds = {}) const {
        send_frame(Kind::message, encode(message), fds);
    }

    // Says whether anyone was there to be told.
    bool send_failure(std::string_view reason) const noexcept;

    // Nothing, if the other end closed between messages. The timeout covers the whole message.
    template <class T>
    std::optional<T> receive_unless_closed(Timeout timeout = {}) {
        const std::optional<std::string> bytes = receive_frame(timeout);
        if (!bytes) return std::nullopt;
        return decode<T>(*bytes);
    }

    template <class T>
    T receive(Timeout timeout = {}) {
        std::optional<T> message = receive_unless_closed<T>(timeout);
        if (!message) throw ChannelBroken("the other end closed the connection");
        return std::move(*message);
    }

    // The next of the descriptors that came with the last message.
    Fd take_fd();

private:
    enum class Kind : std::uint32_t { message, failure };
    struct Header {
        std::uint32_t size;
        Kind kind;
    };

    void send_frame(Kind kind, std::string_view payload, const std::vector<int>& fds) const;
    std::optional<std::string> receive_frame(Timeout timeout);

    Fd socket_;
    std::size_t size_limit_ = default_limit;
    std::vector<Fd> fds_;
};

}  // namespace runcell
