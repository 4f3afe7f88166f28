#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "base/event_loop.h"

namespace runcell {

// Moves bytes one way between two descriptors without blocking the loop, and passes on the end of input.
class Relay {
public:
    // `on_done` runs last of all, and may destroy the relay.
    Relay(EventLoop& loop, Fd source, Fd sink, std::function<void()> on_done);

    // The writer has exited: deliver what it wrote, then end the output. Whatever its surviving
    // children write later is thrown away, so that they do not die of a broken pipe.
    void finish();

    bool done() const { return !source_; }

private:
    void advance();
    bool flush();
    bool fill();
    void end_output();

    Fd source_, sink_;
    EventLoop::Watch readable_, writable_;
    std::function<void()> on_done_;
    std::string pending_;
    std::optional<std::size_t> left_to_deliver_;  // Set by finish.
};

// Pairs of connected sockets, each relayed both ways until both have ended.
class RelayedPairs {
public:
    explicit RelayedPairs(EventLoop& loop) : loop_(loop) {}

    void join(Fd one, Fd other);
    void clear() { pairs_.clear(); }

private:
    struct Pair {
        std::optional<Relay> forth, back;
    };

    EventLoop& loop_;
    std::list<Pair> pairs_;
};

}  // namespace runcell
