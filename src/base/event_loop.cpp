#include "base/event_loop.h"

#include "base/error.h"

namespace runcell {

EventLoop::Watch& EventLoop::Watch::operator=(Watch&& other) noexcept {
    Watch old;
    const auto exchange = [](Watch& left, Watch& right) {
        std::swap(left.loop_, right.loop_);
        std::swap(left.id_, right.id_);
        std::swap(left.fd_, right.fd_);
        std::swap(left.events_, right.events_);
    };
    exchange(old, other);
    exchange(old, *this);
    return *this;
}

EventLoop::Watch::~Watch() {
    if (loop_ == nullptr) return;
    if (events_ != 0) ::epoll_ctl(loop_->epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
    // Taken out first, because the handler may own other watches.
    const auto handler = loop_->handlers_.extract(id_);
}

void EventLoop::Watch::set_events(std::uint32_t events) {
    if (events == events_) return;
    const int operation = events_ == 0 ? EPOLL_CTL_ADD : events == 0 ? EPOLL_CTL_DEL : EPOLL_CTL_MOD;
    epoll_event event{.events = events, .data = {.u64 = id_}};
    check(::epoll_ctl(loop_->epoll_.get(), operation, fd_, &event), "watch a descriptor");
    events_ = events;
}

EventLoop::EventLoop() : epoll_(check(::epoll_create1(EPOLL_CLOEXEC), "make an event loop")) {}

EventLoop::Watch EventLoop::watch(const Fd& fd, std::uint32_t events, Handler handler) {
    Watch watch;
    watch.loop_ = this;
    watch.id_ = ++last_id_;
    watch.fd_ = fd.get();
    handlers_.emplace(watch.id_, std::make_shared<Handler>(std::move(handler)));
    watch.set_events(events);
    return watch;
}

bool EventLoop::run_once(Timeout timeout) {
    epoll_event ready[32];
    const int milliseconds = timeout ? static_cast<int>(timeout->count()) : -1;
    const auto wait = [&] { return ::epoll_wait(epoll_.get(), ready, std::size(ready), milliseconds); };
    const int count = check(uninterrupted(wait), "wait for events");
    for (const epoll_event& event : std::span(ready, count)) {
        const auto found = handlers_.find(std::uint64_t{event.data.u64});
        if (found == handlers_.end()) continue;
        const std::shared_ptr<Handler> handler = found->second;  // Outlives a watch that ends itself.
        (*handler)(event.events);
    }
    return count > 0;
}

void EventLoop::run() {
    while (!stopped_) run_once();
    stopped_ = false;
}

}  // namespace runcell
