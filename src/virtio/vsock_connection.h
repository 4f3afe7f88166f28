#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/event_loop.h"
#include "base/scatter_list.h"
#include "virtio/vsock_packet.h"

namespace runcell::virtio::vsock {

// One stream between a host socket and a guest port. It deals in packets and knows nothing of queues.
class Connection {
public:
    // The credit that the guest gets, and so the most that is held for a host peer that does not read.
    static constexpr std::uint32_t buffer_size = 256 << 10;

    // The same for a connection with a greeting, of which a guest can ask for many.
    static constexpr std::uint32_t relay_buffer_size = 64 << 10;

    // And once there are this many, since what they hold counts against the VM's overhead.
    static constexpr std::size_t crowd = 512;
    static constexpr std::uint32_t crowded_buffer_size = 4 << 10;

    static std::uint32_t credit_for(bool has_greeting, std::size_t others) {
        return !has_greeting ? buffer_size : others < crowd ? relay_buffer_size : crowded_buffer_size;
    }

    // This much follows the request without waiting for the answer, which saves a round trip. Linux accepts
    // a connection as it reads the request, and gives it 256 KiB unless the listener asked for less.
    static constexpr std::uint32_t early_credit = 64 << 10;

    // `on_progress` runs after each event on the socket, and may destroy the connection.
    Connection(EventLoop& loop, Fd socket, std::uint32_t host_port, std::uint32_t guest_port,
               std::uint32_t credit, std::string greeting, std::function<void()> on_progress);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    std::uint32_t guest_port() const { return guest_port_; }

    void receive(const Header& header, ScatterList& payload);

    // Whether next_packet is worth calling. That puts any data in `room`, and may find that there is none.
    bool may_have_packet() const;
    std::optional<Header> next_packet(ScatterList room);

    void lose_guest();  // What the guest has sent is still delivered.
    bool finished() const { return phase_ == Phase::closed && backlog_.empty(); }

private:
    enum class Phase { unsent, requested, established, owing_reset, closed };
    enum class Input {
        empty,     // Waiting for the socket.
        readable,  // Probably; it is still polled, since most input is passed on at once.
        held,      // Readable and not polled, because the guest has no room.
        ending,    // The peer has stopped sending, so no read can block.
    };

    void on_socket(std::uint32_t events);
    void update_watch();

    void forward(ScatterList& data);
    void flush_backlog();
    std::size_t write_to_host(std::span<const iovec> pieces, std::size_t size);
    std::size_t read_from_host(ScatterList& room);
    void stop_guest(std::uint32_t directions);
    void pass_on_shutdown();
    void reset();

    bool wants_input() const;
    bool can_read() const;
    std::uint32_t credit() const;
    bool owes_credit() const;
    Header packet(Operation operation);

    Fd socket_;
    const std::uint32_t host_port_;
    const std::uint32_t guest_port_;
    const std::uint32_t buffer_size_;
    std::string greeting_;  // What has yet to be sent of it.
    Phase phase_ = Phase::unsent;
    Input input_ = Input::readable;
    bool hung_up_ = false;

    // Shutdown flags of each end, and those of them that the other end has been told.
    std::uint32_t host_stopped_ = 0;
    std::uint32_t host_stopped_told_ = 0;
    std::uint32_t guest_stopped_ = 0;
    std::uint32_t guest_stopped_told_ = 0;

    // Towards the guest. All byte counts wrap around.
    std::uint32_t sent_ = 0;
    std::uint32_t guest_forwarded_ = 0;
    std::uint32_t guest_buffer_size_ = early_credit;

    // Towards the host.
    std::uint32_t received_ = 0;
    std::uint32_t forwarded_ = 0;
    std::uint32_t forwarded_told_ = 0;
    bool credit_requested_ = false;
    std::string backlog_;  // What the socket has had no room for.

    EventLoop::Watch watch_;
};

}  // namespace runcell::virtio::vsock
