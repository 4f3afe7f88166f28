#pragma once

#include <deque>
#include <functional>
#include <unordered_map>
#include <vector>

#include "base/event_loop.h"
#include "virtio/device.h"
#include "virtio/vsock_connection.h"

namespace runcell::virtio {

// Stream connections from the host to ports of the guest, all served on the event loop.
class VsockDevice final : public Device {
public:
    // The guest says that it is listening by connecting to this port. Like any other, it is refused.
    static constexpr std::uint32_t ready_port = 1;
    // And here, that it has something to say. The host answers by connecting, so that only whoever holds
    // the guest's port is heard, and never a workload.
    static constexpr std::uint32_t call_port = 2;
    static constexpr std::size_t refusal_limit = 256;

    explicit VsockDevice(EventLoop& loop) : loop_(loop) {}

    // Bridges a stream socket to a new connection, from the loop's next turn or once the guest is ready.
    // The socket is closed if the guest refuses. No call on it ever blocks.
    // The guest reads the greeting before the socket's bytes.
    void connect(Fd stream, std::uint32_t guest_port, std::string greeting = {});
    std::size_t connections() const { return waiting_.size() + connections_.size(); }

    std::function<void()> on_guest_call = [] {};

    // Runs when the guest becomes ready, but not when a ready one is restored. No waiting connection has
    // been started yet, so the device can be saved from here.
    std::function<void()> on_guest_ready;
    bool guest_ready() const { return ready_; }

    Description describe() const override;
    std::span<const std::byte> config() const override;
    void activate(const Activation& activation) override;
    void deactivate() override;
    void persist(Archive& archive) override;  // Connections are not saved, and their ports not used again.

private:
    struct Waiting {
        Fd stream;
        std::uint32_t guest_port;
        std::string greeting;
    };
    struct Open : vsock::Connection {
        using Connection::Connection;
        bool has_turn = false;
    };

    void start_waiting();
    void take_packets();
    void dispatch(const vsock::Header& header, ScatterList& payload);
    void review(std::uint32_t host_port);
    void give_packets();
    bool give_packet();
    std::optional<vsock::Header> next_packet(const ScatterList& room);

    EventLoop& loop_;
    Queue* to_guest_ = nullptr;
    Queue* from_guest_ = nullptr;
    EventLoop::Watch to_guest_watch_;
    EventLoop::Watch from_guest_watch_;

    bool ready_ = false;
    std::uint32_t last_port_ = call_port;
    std::vector<Waiting> waiting_;
    std::unordered_map<std::uint32_t, Open> connections_;  // By host port.
    std::deque<std::uint32_t> turns_;                      // Those with something to say, a packet each.
    std::vector<vsock::Header> refusals_;                  // Resets for packets of no connection.
};

}  // namespace runcell::virtio
