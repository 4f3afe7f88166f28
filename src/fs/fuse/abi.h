// <linux/fuse.h>, and the parts of protocol 7.39 that it may lack, under names that cannot clash.
#pragma once

#include <linux/fuse.h>
#include <sys/stat.h>

#include <cstdint>

namespace runcell::fs::abi {

inline constexpr std::uint32_t minor_version = 39;
inline constexpr std::uint32_t statx_opcode = 52;
inline constexpr std::uint64_t direct_io_allow_mmap = 1ULL << 36;

// Our own additions, which firmware/patches explain.
inline constexpr std::uint64_t host_devices = 1ULL << 63;
inline constexpr std::uint64_t watched = 1ULL << 62;
inline constexpr std::uint32_t open_reusable = 1U << 31;
inline constexpr unsigned attr_device_shift = 16, attr_restrictions_shift = 8;
inline constexpr std::uint32_t map_opcode = 8192, written_back_opcode = 8193;
inline constexpr std::uint32_t stale_folder = 1, stale_file = 2, stale_everything = 4, write_back = 8;

inline constexpr std::uint32_t follow_opcode = 8194, unfollow_opcode = 8195, events_opcode = 8196;

inline constexpr std::uint32_t open_stream_opcode = 8197, call_stream_opcode = 8198;

struct OpenStreamIn {
    std::uint32_t action, how, mode;
    std::uint32_t groups;  // So many follow, and then the name.
};

struct CallStreamIn {
    std::uint64_t handle;
    std::uint32_t call, argument;  // What is to be sent follows.
};

struct HostEvent {
    std::uint64_t node;
    std::uint32_t mask, cookie;
    std::uint32_t name_size, padding;  // The name follows, with NULs up to a multiple of 8.
};

struct StatxOut {
    std::uint64_t attr_valid;
    std::uint32_t attr_valid_nsec;
    std::uint32_t flags;
    std::uint64_t spare[2];
    struct statx status;  // fuse_statx has this layout.
};
static_assert(sizeof(StatxOut) == 288);

}  // namespace runcell::fs::abi
