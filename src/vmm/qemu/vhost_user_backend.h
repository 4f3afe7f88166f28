#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/event_loop.h"
#include "virtio/device.h"
#include "vmm/qemu/shared_memory.h"

namespace runcell::vmm::qemu {

// Serves one device to QEMU over a vhost-user socket. It trusts no message and waits for none.
class VhostUserBackend {
public:
    // `on_fault` may run on any thread that the device uses, and must not destroy the back end.
    VhostUserBackend(EventLoop& loop, Fd socket, virtio::Device& device, std::uint64_t memory_bytes,
                     virtio::Queue::OnBroken on_fault);
    VhostUserBackend(const VhostUserBackend&) = delete;
    VhostUserBackend& operator=(const VhostUserBackend&) = delete;
    ~VhostUserBackend();

    const Fd& socket() const { return socket_; }

    std::uint64_t backed_memory() const;  // The bytes of guest RAM that take host memory. For any thread.

    void start();    // From now on the loop answers.
    void receive();  // Takes what has come of the next message. The socket must be readable.

private:
    struct Ring {
        virtio::QueueState state;
        Fd kick;
        Fd call = make_event();  // Keeps its number for good, since other threads use it.
        bool enabled = false;
        std::optional<virtio::Queue> queue;
    };

    void handle(vhost_user::Request request, std::string_view payload, const std::vector<Fd>& fds);
    void reply(vhost_user::Request request, std::string_view payload) const;

    std::uint64_t offered_features() const;
    std::string read_config(std::string_view payload) const;
    void set_memory_table(std::string_view payload, const std::vector<Fd>& files);
    void set_ring_addresses(const vhost_user::RingAddresses& addresses);
    void set_ring_call(std::uint64_t index, const std::vector<Fd>& fds);
    void set_ring_kick(std::uint64_t index, const std::vector<Fd>& fds);
    void set_ring_enabled(const vhost_user::RingValue& message);
    vhost_user::RingValue stop_ring(std::uint32_t index);

    Ring& ring(std::uint64_t index);
    Ring& idle_ring(std::uint64_t index);
    void activate();
    void deactivate();

    Fd socket_;
    virtio::Device& device_;
    const virtio::Description description_;
    const std::uint64_t memory_bytes_;
    const virtio::Queue::OnBroken on_fault_;

    std::string message_;  // As much of the next one as has come.
    std::vector<Fd> message_fds_;

    std::uint64_t features_ = 0;
    SharedMemory memory_;
    Fd memory_file_ = make_event();  // Keeps its number for good, since other threads use it.
    std::vector<Ring> rings_;
    bool active_ = false;
    EventLoop::Watch watch_;
};

}  // namespace runcell::vmm::qemu
