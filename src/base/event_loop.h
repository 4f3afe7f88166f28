#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>

#include "base/fd.h"

namespace runcell {

// Calls handlers as descriptors become ready, level-triggered, on one thread.
class EventLoop {
public:
    using Handler = std::function<void(std::uint32_t events)>;

    // Ends the watch when it goes, which it may do inside any handler. Declare it after its Fd.
    class Watch {
    public:
        Watch() = default;
        Watch(Watch&& other) noexcept { *this = std::move(other); }
        Watch& operator=(Watch&& other) noexcept;
        ~Watch();

        // With no events the descriptor is not polled at all, so a hang-up does not spin the loop.
        void set_events(std::uint32_t events);

    private:
        friend EventLoop;
        EventLoop* loop_ = nullptr;
        std::uint64_t id_ = 0;
        int fd_ = -1;
        std::uint32_t events_ = 0;
    };

    EventLoop();
    EventLoop(const EventLoop&) = delete;
    EventLoop& operator=(const EventLoop&) = delete;

    [[nodiscard]] Watch watch(const Fd& fd, std::uint32_t events, Handler handler);

    bool run_once(Timeout timeout = {});  // Says whether anything was ready.
    void run();                           // Until a handler calls stop.
    void stop() { stopped_ = true; }

    const Fd& fd() const { return epoll_; }  // Readable when a handler is due, so loops can nest.

private:
    Fd epoll_;
    std::unordered_map<std::uint64_t, std::shared_ptr<Handler>> handlers_;
    std::uint64_t last_id_ = 0;
    bool stopped_ = false;
};

}  // namespace runcell
