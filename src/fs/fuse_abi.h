// <linux/fuse.h>, and the parts of protocol 7.39 that it may lack, under names that cannot clash.
#pragma once

#include <linux/fuse.h>
#include <sys/stat.h>

#include <cstdint>

namespace runcell::fs::abi {

inline constexpr std::uint32_t minor_version = 39;
inline constexpr std::uint32_t statx_opcode = 52;
inline constexpr std::uint64_t direct_io_allow_mmap = 1ULL << 36;

struct StatxOut {
    std::uint64_t attr_valid;
    std::uint32_t attr_valid_nsec;
    std::uint32_t flags;
    std::uint64_t spare[2];
    struct statx status;  // fuse_statx has this layout.
};
static_assert(sizeof(StatxOut) == 288);

}  // namespace runcell::fs::abi
