#include "base/channel.h"

#include "base/socket.h"

namespace runcell {

void Channel::send_frame(Kind kind, std::string_view payload, const std::vector<int>& fds) const {
    try {
        send_all(socket_, encode(Header{static_cast<std::uint32_t>(payload.size()), kind}).append(payload),
                 fds);
    } catch (const SystemError& error) {
        if (error.code() != EPIPE && error.code() != ECONNRESET) throw;
        throw ChannelBroken("the other end closed the connection");
    }
}

bool Channel::send_failure(std::string_view reason) const noexcept {
    try {
        send_frame(Kind::failure, reason, {});
        return true;
    } catch (const std::exception&) {
        return false;
    }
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
    const std::string prefix = read(sizeof(Header));
    if (prefix.empty()) return std::nullopt;
    if (prefix.size() < sizeof(Header)) throw ChannelBroken("the connection closed inside a message");
    const auto header = decode<Header>(prefix);
    if (header.size > size_limit_)
        fail("a message of {} bytes is over the limit of {}", header.size, size_limit_);
    std::string payload = read(header.size);
    if (payload.size() < header.size) throw ChannelBroken("the connection closed inside a message");
    if (header.kind != Kind::message) throw std::runtime_error(payload);
    return payload;
}

Fd Channel::take_fd() {
    if (fds_.empty()) fail("a message came without its descriptor");
    if (!fds_.front()) throw SystemError(EMFILE, "receive descriptors");
    Fd first = std::move(fds_.front());
    fds_.erase(fds_.begin());
    return first;
}

}  // namespace runcell
