#include "virtio/fs_device.h"

#include <linux/virtio_ids.h>
#include <sys/epoll.h>

#include <algorithm>

#include "base/error.h"

namespace runcell::virtio {

FsDevice::FsDevice(fs::FuseServer& server, std::function<void()> confine_thread)
    : server_(server), confine_thread_(std::move(confine_thread)) {
    std::copy(tag.begin(), tag.end(), config_.tag);
    config_.num_request_queues = 1;
}

Description FsDevice::describe() const {
    // The guest fits each transfer in one queue, page by page, and the largest has 256 pages and its headers.
    return {.type = VIRTIO_ID_FS, .queues = 2, .queue_size = 512};
}

void FsDevice::activate(const Activation& activation) {
    urgent_ = &activation.queue(0);
    requests_ = &activation.queue(1);
    server_.share_memory([&memory = requests_->memory()](std::uint64_t address, std::uint64_t size) {
        try {
            return memory.slice(address, size);
        } catch (const std::exception&) {
            fs::refuse(EFAULT);
        }
    });
    start_serving();
}

void FsDevice::deactivate() {
    stop_threads();
    deferred_.clear();
    awaits_events_.reset();
    server_.unmount();
}

void FsDevice::rest(bool resting) noexcept try {
    if (resting) {
        stop_threads();
        for (const Chain& chain : std::exchange(deferred_, {})) serve(*requests_, chain);
        if (const auto chain = std::exchange(awaits_events_, std::nullopt)) serve(*requests_, *chain);
    } else {
        for (const Queue* queue : {urgent_, requests_}) signal_event(queue->kick());
        start_serving();
    }
} catch (const std::exception& failure) {
    requests_->mark_broken(format("serve files: {}", failure.what()));
}

void FsDevice::start_serving() {
    queue_thread_ = start_thread(*requests_, [this] { serve_queues(); });
}

std::thread FsDevice::start_thread(Queue& queue, std::function<void()> body) {
    return std::thread([this, &queue, body = std::move(body)] {
        try {
            confine_thread_();
            body();
        } catch (const std::exception& failure) {
            queue.mark_broken(format("serve files: {}", failure.what()));
        }
    });
}

void FsDevice::stop_threads() {
    if (!queue_thread_.joinable()) return;
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    signal_event(stop_event_);
    work_arrived_.notify_all();
    queue_thread_.join();  // First, since it is what adds workers.
    for (std::thread& worker : workers_) worker.join();

    workers_.clear();
    clear_event(stop_event_);
    stopping_ = false;
}

void FsDevice::serve_queues() {
    const Fd epoll(check(::epoll_create1(EPOLL_CLOEXEC), "wait for requests"));
    const auto watch = [&](const Fd& source, std::uint32_t events) {
        epoll_event wanted{events, {.fd = source.get()}};
        check(::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, source.get(), &wanted), "wait for requests");
    };
    // As edges, kicks need no call to clear them.
    for (const Queue* queue : {urgent_, requests_}) watch(queue->kick(), EPOLLIN | EPOLLET);
    watch(stop_event_, EPOLLIN);
    if (server_.changes() != nullptr) watch(server_.changes()->alarm(), EPOLLIN);

    while (!stopping_) {
        epoll_event ready{};
        check(uninterrupted([&] { return ::epoll_wait(epoll.get(), &ready, 1, -1); }), "wait for requests");
        if (ready.data.fd == urgent_->kick().get()) {
            drain(*urgent_);
        } else if (ready.data.fd == requests_->kick().get()) {
            drain(*requests_);
        } else {
            before_input();  // A guest that only polls its cache asks nothing, and is sent nothing.
        }
        pass_events_on();
    }
}

void FsDevice::drain(Queue& queue) {
    using Kind = fs::FuseServer::Kind;
    while (!stopping_) {
        std::optional<Chain> chain = queue.pop();
        if (!chain) return;
        const Kind kind =
            &queue == requests_ ? fs::FuseServer::kind_of(chain->readable.pieces()) : Kind::quick;
        if (kind == Kind::slow) {
            defer(queue, std::move(*chain));
        } else if (kind == Kind::awaits_events && !awaits_events_) {
            awaits_events_ = std::move(chain);
        } else {
            serve(queue, *chain);
        }
    }
}

void FsDevice::serve(Queue& queue, const Chain& chain) {
    const std::size_t written = server_.serve(chain.readable.pieces(), chain.writable.pieces());
    // Before the reply, so that a later change by the host is not taken for this request's own.
    if (server_.has_events()) signal_event(requests_->kick());
    before_input();
    queue.push(chain, written);
    queue.notify();
}

void FsDevice::pass_events_on() {
    if (!server_.has_events()) return;
    if (const auto chain = std::exchange(awaits_events_, std::nullopt)) serve(*requests_, *chain);
}

void FsDevice::defer(Queue& queue, Chain chain) {
    std::unique_lock lock(mutex_);
    if (deferred_.size() >= idle_workers_ && workers_.size() < worker_limit) {
        try {
            workers_.push_back(start_thread(queue, [this, &queue] { work(queue); }));
        } catch (const std::system_error&) {
            // The host allows no more threads. A stall is better than a request that is never answered.
            if (workers_.empty()) {
                lock.unlock();
                return serve(queue, chain);
            }
        }
    }
    deferred_.push_back(std::move(chain));
    lock.unlock();
    work_arrived_.notify_one();
}

void FsDevice::work(Queue& queue) {
    for (;;) {
        std::unique_lock lock(mutex_);
        ++idle_workers_;
        work_arrived_.wait(lock, [&] { return stopping_ || !deferred_.empty(); });
        --idle_workers_;
        if (stopping_) return;
        const Chain chain = std::move(deferred_.front());
        deferred_.pop_front();
        lock.unlock();
        serve(queue, chain);
    }
}

}  // namespace runcell::virtio
