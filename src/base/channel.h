#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/frame.h"

namespace runcell {

// The other end went away, or did not answer in time.
class ChannelBroken : public std::runtime_error {
    using std::runtime_error::runtime_error;
};

// The other end said why it could not do what was asked. The channel can go on.
class PeerFailed : public std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct Done {};  // The reply that says only that a step succeeded.

// Typed messages over a blocking stream socket. A failure sent by one end is thrown at the other.
// It never reads past a message, so the socket can be handed on afterwards.
//
// The end that serves requests says which revision it speaks in every frame. The other end does so once it
// has heard that, and from then on neither sends what the other could not read. An UnknownData leaves the
// channel in step, so a server can answer it.
class Channel {
public:
    static constexpr std::size_t default_limit = 64 << 20;

    Channel() = default;
    explicit Channel(Fd socket, std::size_t size_limit = default_limit)
        : socket_(std::move(socket)), size_limit_(size_limit) {}

    static Channel for_serving(Fd socket, std::size_t size_limit = default_limit);

    std::optional<Revision> peer_revision() const { return peer_revision_; }
    const Fd& socket() const { return socket_; }
    Fd take_socket() { return std::move(socket_); }

    template <class T>
    void send(const T& message, const std::vector<int>& fds = {}) const {
        send_archive(archive_of(message), fds);
    }

    // Says whether anyone was there to be told.
    bool send_failure(std::string_view reason) const noexcept;
    void refuse_unknown(const UnknownData& cause) const noexcept;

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
    void send_archive(Archive archive, const std::vector<int>& fds) const;
    void send_frame(bool is_failure, std::string_view body, const std::vector<int>& fds) const;
    std::optional<std::string> receive_frame(Timeout timeout);

    Fd socket_;
    std::size_t size_limit_ = default_limit;
    std::vector<Fd> fds_;
    bool serves_ = false;
    std::optional<Revision> peer_revision_;
};

}  // namespace runcell
