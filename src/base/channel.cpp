#include "base/channel.h"

#include "base/socket.h"

namespace runcell {

Channel Channel::for_serving(Fd socket, std::size_t size_limit) {
    Channel channel(std::move(socket), size_limit);
    channel.serves_ = true;
    return channel;
}

void Channel::send_archive(Archive archive, const std::vector<int>& fds) const {
    if (peer_revision_ && archive.revision_needed() > *peer_revision_)
        fail("the container was started by an earlier release of runcell, which cannot do this: restart it");
    send_frame(false, archive.take_bytes(), fds);
}

void Channel::send_frame(bool is_failure, std::string_view body, const std::vector<int>& fds) const {
    const bool announces = serves_ || peer_revision_ > 0;
    try {
        send_all(socket_, frame::make(body, frame::Status{is_failure, announces ? own_revision : Revision{}}),
                 fds);
    } catch (const SystemError& error) {
        if (error.code() != EPIPE && error.code() != ECONNRESET) throw;
        throw ChannelBroken("the other end closed the connection");
    }
}

bool Channel::send_failure(std::string_view reason) const noexcept {
    try {
        send_frame(true, reason, {});
        return true;
    } catch (const std::exception&) {
        return false;
    }
}

void Channel::refuse_unknown(const UnknownData& cause) const noexcept {
    send_failure(
        format("the container speaks revision {} of runcell's messages, and does not know this one ({}): "
               "restart it under the present release",
               own_revision, cause.what()));
}

std::optional<std::string> Channel::receive_frame(Timeout timeout) {
    using namespace std::chrono;
    const auto deadline = steady_clock::now() + timeout.value_or(0ms);
    const auto read = [&](std::size_t size) {
        std::string bytes(size, '\0');
        std::size_t filled = 0;
        while (filled < size) {
            if (timeout &&
                !wait_readable({socket_.get()}, ceil<milliseconds>(deadline - steady_clock::now()))) {
                throw ChannelBroken(format("no answer within {} s", ceil<seconds>(*timeout).count()));
            }
            const std::size_t count = receive_some(socket_, std::span(bytes).subspan(filled), fds_);
            if (count == 0) break;
            filled += count;
        }
        bytes.resize(filled);
        return bytes;
    };

    fds_.clear();
    constexpr std::size_t header_size = sizeof(frame::Size) + sizeof(frame::Status);
    const std::string header = read(header_size);
    if (header.empty()) return std::nullopt;
    if (header.size() < header_size) throw ChannelBroken("the connection closed inside a message");
    const std::size_t size = frame::body_size(header, size_limit_);
    std::string body = read(size);
    if (body.size() < size) throw ChannelBroken("the connection closed inside a message");
    const auto status = decode<frame::Status>(header.substr(sizeof(frame::Size)));
    // A client's silence says nothing: it may not have heard from us yet.
    if (!serves_ || status.revision > 0) peer_revision_ = status.revision;
    if (status.is_failure != 0) throw PeerFailed(body);
    return body;
}

Fd Channel::take_fd() {
    if (fds_.empty()) fail("a message came without its descriptor");
    if (!fds_.front()) throw SystemError(EMFILE, "receive descriptors");
    Fd first = std::move(fds_.front());
    fds_.erase(fds_.begin());
    return first;
}

}  // namespace runcell
