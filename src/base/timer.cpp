#include "base/timer.h"

#include <sys/timerfd.h>

#include "base/error.h"

namespace runcell {

Timer::Timer(EventLoop& loop, std::function<void()> handler)
    : timer_(check(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "make a timer")),
      watch_(loop.watch(timer_, EPOLLIN, [this, handler = std::move(handler)](std::uint32_t) {
          if (clear_event(timer_)) handler();
      })) {}

void Timer::set(std::chrono::nanoseconds delay, std::chrono::nanoseconds period) const {
    const auto split = [](std::chrono::nanoseconds time) {
        return timespec{time.count() / std::nano::den, time.count() % std::nano::den};
    };
    const itimerspec when{split(period), split(delay)};
    check(::timerfd_settime(timer_.get(), 0, &when, nullptr), "set a timer");
}

}  // namespace runcell
