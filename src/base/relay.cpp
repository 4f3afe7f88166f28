#include "base/relay.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace runcell {

Relay::Relay(EventLoop& loop, Fd source, Fd sink, std::function<void()> on_done)
    : source_(std::move(source)), sink_(std::move(sink)), on_done_(std::move(on_done)) {
    set_nonblocking(source_);
    set_nonblocking(sink_);
    readable_ = loop.watch(source_, EPOLLIN, [this](std::uint32_t) { advance(); });
    writable_ = loop.watch(sink_, 0, [this](std::uint32_t) { advance(); });
}

void Relay::finish() {
    if (done() || left_to_deliver_) return;
    // No more can be waiting than the source holds, however busily a survivor adds to it.
    left_to_deliver_ = std::max(::fcntl(source_.get(), F_GETPIPE_SZ), 1 << 20);
    // A socket with room is writable, so this gives the relay a turn even if the source is silent.
    if (sink_) writable_.set_events(EPOLLOUT);
}

void Relay::advance() {
    const bool alive = flush() && (!pending_.empty() || (fill() && flush()));
    if (alive) {
        readable_.set_events(pending_.empty() ? std::uint32_t{EPOLLIN} : 0);
        if (sink_) writable_.set_events(!pending_.empty() || left_to_deliver_ ? std::uint32_t{EPOLLOUT} : 0);
        return;
    }
    end_output();
    ::shutdown(source_.get(), SHUT_RD);  // The other direction may hold the same socket open.
    readable_ = {};
    source_ = Fd();
    std::exchange(on_done_, nullptr)();
}

// Returns false if the reader has gone while the writer still runs.
bool Relay::flush() {
    while (sink_ && !pending_.empty()) {
        const ssize_t count = ::write(sink_.get(), pending_.data(), pending_.size());
        if (count < 0 && errno == EAGAIN) return true;
        if (count < 0 && !left_to_deliver_) return false;
        if (count < 0) end_output();
        if (count > 0) pending_.erase(0, count);
    }
    pending_.clear();
    return true;
}

// Returns false at the end of input, which a terminal reports as an error.
bool Relay::fill() {
    static char buffer[64 << 10];
    if (left_to_deliver_ == 0U) end_output();
    const ssize_t count = ::read(source_.get(), buffer, sizeof buffer);
    if (count < 0 && errno == EAGAIN) {
        if (left_to_deliver_) end_output();
        return true;
    }
    if (count <= 0) return false;
    pending_.assign(buffer, count);
    if (left_to_deliver_) *left_to_deliver_ -= std::min(*left_to_deliver_, pending_.size());
    return true;
}

void Relay::end_output() {
    if (!sink_) return;
    ::shutdown(sink_.get(), SHUT_WR);
    writable_ = {};
    sink_ = Fd();
}

void RelayedPairs::join(Fd one, Fd other) {
    std::list<Pair> fresh(1);  // Kept only once it is whole.
    const auto pair = fresh.begin();
    const auto end_if_done = [this, pair] {
        const auto done = [](const std::optional<Relay>& relay) { return !relay || relay->done(); };
        if (done(pair->forth) && done(pair->back)) pairs_.erase(pair);
    };
    pair->forth.emplace(loop_, duplicate(one.get()), duplicate(other.get()), end_if_done);
    pair->back.emplace(loop_, std::move(other), std::move(one), end_if_done);
    pairs_.splice(pairs_.end(), fresh);
}

}  // namespace runcell
