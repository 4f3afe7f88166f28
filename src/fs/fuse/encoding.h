// Typed values to and from the structures of the FUSE protocol.
#pragma once

#include "fs/file_system.h"
#include "fs/fuse/abi.h"

namespace runcell::fs {

inline constexpr std::uint32_t largest_transfer = 1 << 20;

fuse_init_out negotiate(const fuse_init_in& offer, bool can_watch);

fuse_entry_out to_wire(const Entry& entry);
fuse_attr_out to_wire(const Attributes& attributes);
abi::StatxOut to_statx_wire(const Attributes& attributes);
fuse_open_out to_wire(const Opened& opened);
fuse_statfs_out to_wire(const struct statfs& usage);
fuse_lk_out to_wire(const RangeLock& lock);
std::uint32_t to_wire(const CacheAdvice& advice);

std::int64_t file_offset(std::uint64_t value);
Changes from_wire(const fuse_setattr_in& in);
WriteOptions from_wire(const fuse_write_in& in);
RangeLock from_wire(const fuse_file_lock& lock);

}  // namespace runcell::fs
