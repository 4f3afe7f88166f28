// virtio-fs: carries FUSE messages between the guest's queues and a server.
#pragma once

#include <linux/virtio_fs.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "fs/fuse/server.h"
#include "virtio/device.h"

namespace runcell::virtio {

// One thread serves the queues, from activate on. It starts a few workers, when first needed, for
// requests that wait for a disk.
class FsDevice final : public Device {
public:
    static constexpr std::string_view tag = "runcell";
    static constexpr std::size_t worker_limit = 4;

    // `confine_thread` runs first on each of those threads. A worker inherits the confinement of the
    // thread that starts it.
    explicit FsDevice(
        fs::FuseServer& server, std::function<void()> confine_thread = [] {});
    ~FsDevice() override { stop_threads(); }

    Description describe() const override;
    std::span<const std::byte> config() const override { return std::as_bytes(std::span(&config_, 1)); }
    void activate(const Activation& activation) override;
    void deactivate() override;
    void rest(bool resting) noexcept override;
    void persist(Archive&) override {}  // The server is saved apart, since its exports come later.

private:
    std::thread start_thread(Queue& queue, std::function<void()> body);
    void start_serving();
    void stop_threads();

    void serve_queues();
    void drain(Queue& queue);
    void serve(Queue& queue, const Chain& chain);
    void pass_events_on();
    void defer(Queue& queue, Chain chain);
    void work(Queue& queue);

    fs::FuseServer& server_;
    std::function<void()> confine_thread_;
    virtio_fs_config config_{};

    Queue *urgent_ = nullptr, *requests_ = nullptr;
    Fd stop_event_ = make_event();
    std::atomic<bool> stopping_ = false;
    std::thread queue_thread_;
    std::optional<Chain> awaits_events_;
    std::vector<std::thread> workers_;

    std::mutex mutex_;
    std::condition_variable work_arrived_;
    std::deque<Chain> deferred_;  // No longer than the queue.
    std::size_t idle_workers_ = 0;
};

}  // namespace runcell::virtio
