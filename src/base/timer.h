#pragma once

#include <chrono>
#include <functional>

#include "base/event_loop.h"

namespace runcell {

// Calls its handler from the loop. Setting it opens nothing, so a confined process can.
class Timer {
public:
    Timer(EventLoop& loop, std::function<void()> handler);
    Timer(const Timer&) = delete;

    void fire_after(std::chrono::nanoseconds delay) const {
        set(std::max(delay, std::chrono::nanoseconds(1)), {});
    }
    void fire_every(std::chrono::nanoseconds period) const { set(period, period); }
    void stop() const { set({}, {}); }

    const Fd& fd() const { return timer_; }  // Readable when the handler is due.

private:
    void set(std::chrono::nanoseconds delay, std::chrono::nanoseconds period) const;

    Fd timer_;
    EventLoop::Watch watch_;
};

}  // namespace runcell
