// The part of the vhost-user wire format that our back end speaks. QEMU's docs/interop/vhost-user.rst
// defines it.
#pragma once

#include <cstdint>

namespace runcell::vmm::qemu::vhost_user {

enum class Request : std::uint32_t {
    get_features = 1,
    set_features = 2,
    set_owner = 3,
    set_memory_table = 5,
    set_ring_size = 8,
    set_ring_addresses = 9,
    set_ring_base = 10,
    get_ring_base = 11,  // Also stops the ring.
    set_ring_kick = 12,
    set_ring_call = 13,
    set_ring_error = 14,
    get_protocol_features = 15,
    set_protocol_features = 16,
    set_ring_enabled = 18,
    get_config = 24,
};

inline constexpr std::uint32_t version = 1;
inline constexpr std::uint32_t reply_flag = 4;
inline constexpr std::uint64_t has_protocol_features = 1ULL << 30;  // Among the virtio features.
inline constexpr std::uint64_t config_protocol_feature = 1ULL << 9;
inline constexpr std::uint64_t no_descriptor_flag = 1 << 8;  // Beside a ring's index.
inline constexpr std::uint32_t region_limit = 8;
inline constexpr std::uint32_t payload_limit = 512;

struct Header {
    Request request;
    std::uint32_t flags;
    std::uint32_t size;  // Of the payload.
};

struct RingValue {
    std::uint32_t index;
    std::uint32_t value;
};

struct RingAddresses {
    std::uint32_t index;
    std::uint32_t flags;
    std::uint64_t descriptors;  // These are addresses in QEMU's process.
    std::uint64_t used;
    std::uint64_t available;
    std::uint64_t log;
};

// The regions follow, with a descriptor for each.
struct MemoryTable {
    std::uint32_t regions;
    std::uint32_t padding;
};

struct Region {
    std::uint64_t guest_address;
    std::uint64_t size;
    std::uint64_t qemu_address;
    std::uint64_t file_offset;
};

// `size` bytes follow.
struct ConfigRange {
    std::uint32_t offset;
    std::uint32_t size;
    std::uint32_t flags;
};

}  // namespace runcell::vmm::qemu::vhost_user
