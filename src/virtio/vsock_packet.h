// The vsock wire format, from section 5.10 of the virtio specification.
#pragma once

#include <cstdint>

namespace runcell::virtio::vsock {

inline constexpr std::uint64_t host_cid = 2;
inline constexpr std::uint64_t guest_cid = 3;
inline constexpr std::uint16_t stream_type = 1;

// The flags of a shutdown packet: what its sender has stopped doing.
inline constexpr std::uint32_t stops_receiving = 1;
inline constexpr std::uint32_t stops_sending = 2;
inline constexpr std::uint32_t stops_both = stops_receiving | stops_sending;

enum class Operation : std::uint16_t {
    request = 1,
    response,
    reset,
    shutdown,
    data,
    credit_update,
    credit_request,
};

// The defaults suit a packet from the host.
struct [[gnu::packed]] Header {
    std::uint64_t source_cid = host_cid;
    std::uint64_t target_cid = guest_cid;
    std::uint32_t source_port = 0;
    std::uint32_t target_port = 0;
    std::uint32_t length = 0;  // Of the data that follows.
    std::uint16_t type = stream_type;
    Operation operation = Operation::reset;
    std::uint32_t flags = 0;
    std::uint32_t buffer_size = 0;  // How much the sender can hold,
    std::uint32_t forwarded = 0;    // and how much it has passed on so far.
};
static_assert(sizeof(Header) == 44);

}  // namespace runcell::virtio::vsock
