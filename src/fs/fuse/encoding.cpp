#include "fs/fuse/encoding.h"

#include <sys/sysmacros.h>

#include <cerrno>

namespace runcell::fs {
namespace {

// Without FUSE_WRITEBACK_CACHE, a write is on the host when it returns.
constexpr std::uint64_t wanted_features =
    FUSE_ASYNC_READ | FUSE_POSIX_LOCKS | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_DONT_MASK |
    FUSE_FLOCK_LOCKS | FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS | FUSE_PARALLEL_DIROPS | FUSE_POSIX_ACL |
    FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS | FUSE_SUBMOUNTS | FUSE_HANDLE_KILLPRIV_V2 | FUSE_SETXATTR_EXT |
    FUSE_INIT_EXT | abi::direct_io_allow_mmap | abi::host_devices;

// These settle the layout of requests, so the decoder knows only one of each.
constexpr std::uint32_t required_features = FUSE_SETXATTR_EXT | FUSE_INIT_EXT;

std::uint64_t seconds(Lifetime lifetime) {
    return lifetime.count() / 1000;
}

std::uint32_t nanoseconds(Lifetime lifetime) {
    return static_cast<std::uint32_t>(lifetime.count() % 1000 * 1'000'000);
}

fuse_attr to_attr(const Attributes& attributes) {
    const std::uint32_t restrictions = static_cast<std::uint32_t>(attributes.restrictions)
                                       << abi::attr_restrictions_shift;
    const std::uint32_t mount_flags = attributes.starts_mount ? FUSE_ATTR_SUBMOUNT | restrictions : 0;
    const struct statx& status = attributes.status;
    return {
        .ino = status.stx_ino,
        .size = status.stx_size,
        .blocks = status.stx_blocks,
        .atime = static_cast<std::uint64_t>(status.stx_atime.tv_sec),
        .mtime = static_cast<std::uint64_t>(status.stx_mtime.tv_sec),
        .ctime = static_cast<std::uint64_t>(status.stx_ctime.tv_sec),
        .atimensec = status.stx_atime.tv_nsec,
        .mtimensec = status.stx_mtime.tv_nsec,
        .ctimensec = status.stx_ctime.tv_nsec,
        .mode = status.stx_mode,
        .nlink = status.stx_nlink,
        .uid = status.stx_uid,
        .gid = status.stx_gid,
        .rdev = static_cast<std::uint32_t>(makedev(status.stx_rdev_major, status.stx_rdev_minor)),
        .blksize = status.stx_blksize,
        .flags = mount_flags | std::uint32_t{attributes.device} << abi::attr_device_shift,
    };
}

timespec to_time(bool now, std::uint64_t whole, std::uint32_t fraction) {
    if (now) return {0, UTIME_NOW};
    if (fraction >= 1'000'000'000) refuse(EINVAL);
    return {static_cast<time_t>(whole), fraction};
}

}  // namespace

fuse_init_out negotiate(const fuse_init_in& offer, bool can_watch) {
    if (offer.major != FUSE_KERNEL_VERSION) refuse(EPROTO);
    if ((offer.flags & required_features) != required_features) refuse(EPROTO);
    const std::uint64_t features = (std::uint64_t{offer.flags2} << 32 | offer.flags) &
                                   (wanted_features | (can_watch ? abi::watched : 0));
    return {
        .major = FUSE_KERNEL_VERSION,
        .minor = abi::minor_version,
        .max_readahead = offer.max_readahead,
        .flags = static_cast<std::uint32_t>(features),
        .max_background = 64,
        .congestion_threshold = 48,
        .max_write = largest_transfer,
        .time_gran = 1,
        .max_pages = largest_transfer / 4096,
        .flags2 = static_cast<std::uint32_t>(features >> 32),
    };
}

fuse_entry_out to_wire(const Entry& entry) {
    return {
        .nodeid = static_cast<std::uint64_t>(entry.node),
        .entry_valid = seconds(entry.lifetime),
        .attr_valid = seconds(entry.attributes.lifetime),
        .entry_valid_nsec = nanoseconds(entry.lifetime),
        .attr_valid_nsec = nanoseconds(entry.attributes.lifetime),
        .attr = to_attr(entry.attributes),
    };
}

fuse_attr_out to_wire(const Attributes& attributes) {
    return {.attr_valid = seconds(attributes.lifetime),
            .attr_valid_nsec = nanoseconds(attributes.lifetime),
            .attr = to_attr(attributes)};
}

// Field by field, so that the host's device and mount numbers stay behind.
abi::StatxOut to_statx_wire(const Attributes& attributes) {
    const struct statx& status = attributes.status;
    return {
        .attr_valid = seconds(attributes.lifetime),
        .attr_valid_nsec = nanoseconds(attributes.lifetime),
        .status = {.stx_mask = status.stx_mask & (STATX_BASIC_STATS | STATX_BTIME),
                   .stx_blksize = status.stx_blksize,
                   .stx_nlink = status.stx_nlink,
                   .stx_uid = status.stx_uid,
                   .stx_gid = status.stx_gid,
                   .stx_mode = status.stx_mode,
                   .stx_ino = status.stx_ino,
                   .stx_size = status.stx_size,
                   .stx_blocks = status.stx_blocks,
                   .stx_atime = status.stx_atime,
                   .stx_btime = status.stx_btime,
                   .stx_ctime = status.stx_ctime,
                   .stx_mtime = status.stx_mtime,
                   .stx_rdev_major = status.stx_rdev_major,
                   .stx_rdev_minor = status.stx_rdev_minor,
                   .stx_dev_minor = attributes.device},
    };
}

fuse_open_out to_wire(const Opened& opened) {
    fuse_open_out out{.fh = static_cast<std::uint64_t>(opened.handle)};
    if (opened.cache == Opened::Cache::bypass) out.open_flags |= FOPEN_DIRECT_IO;
    if (opened.cache == Opened::Cache::keep) out.open_flags |= FOPEN_KEEP_CACHE;
    if (opened.cache == Opened::Cache::keep_listing) out.open_flags |= FOPEN_KEEP_CACHE | FOPEN_CACHE_DIR;
    if (opened.is_reusable) out.open_flags |= abi::open_reusable;
    if (!opened.wants_flush) out.open_flags |= FOPEN_NOFLUSH;
    return out;
}

fuse_statfs_out to_wire(const struct statfs& usage) {
    return {{
        .blocks = usage.f_blocks,
        .bfree = usage.f_bfree,
        .bavail = usage.f_bavail,
        .files = usage.f_files,
        .ffree = usage.f_ffree,
        .bsize = static_cast<std::uint32_t>(usage.f_bsize),
        .namelen = static_cast<std::uint32_t>(usage.f_namelen),
        .frsize = static_cast<std::uint32_t>(usage.f_frsize),
    }};
}

fuse_lk_out to_wire(const RangeLock& lock) {
    return {{.start = static_cast<std::uint64_t>(lock.first),
             .end = static_cast<std::uint64_t>(lock.last),
             .type = static_cast<std::uint32_t>(lock.type)}};
}

std::uint32_t to_wire(const CacheAdvice& advice) {
    return (advice.stale_folder ? abi::stale_folder : 0) | (advice.stale_file ? abi::stale_file : 0) |
           (advice.stale_everything ? abi::stale_everything : 0) | (advice.write_back ? abi::write_back : 0);
}

std::int64_t file_offset(std::uint64_t value) {
    if (value > INT64_MAX) refuse(EINVAL);
    return static_cast<std::int64_t>(value);
}

Changes from_wire(const fuse_setattr_in& in) {
    const auto has = [&](std::uint32_t bits) { return (in.valid & bits) != 0; };
    Changes changes;
    if (has(FATTR_MODE)) changes.mode = in.mode & ALLPERMS;
    if (has(FATTR_UID)) changes.uid = in.uid;
    if (has(FATTR_GID)) changes.gid = in.gid;
    if (has(FATTR_SIZE)) changes.size = file_offset(in.size);
    if (has(FATTR_ATIME)) changes.accessed = to_time(has(FATTR_ATIME_NOW), in.atime, in.atimensec);
    if (has(FATTR_MTIME)) changes.modified = to_time(has(FATTR_MTIME_NOW), in.mtime, in.mtimensec);
    // A request that changes nothing is all that Linux sends when fallocate, copy_file_range or
    // chown(-1, -1) should clear the bits.
    changes.clear_set_id = has(FATTR_KILL_SUIDGID) || !has(~std::uint32_t{FATTR_FH});
    return changes;
}

WriteOptions from_wire(const fuse_write_in& in) {
    // Pages of a shared mapping go where they belong, whichever open file carries them.
    const std::uint32_t flags = (in.write_flags & FUSE_WRITE_CACHE) != 0 ? 0 : in.flags;
    return {.append = (flags & O_APPEND) != 0,
            .clear_set_id = (in.write_flags & FUSE_WRITE_KILL_SUIDGID) != 0,
            .sync_data = (flags & O_DSYNC) != 0,
            .sync_all = (flags & O_SYNC) == O_SYNC};
}

RangeLock from_wire(const fuse_file_lock& lock) {
    if (lock.type != F_RDLCK && lock.type != F_WRLCK && lock.type != F_UNLCK) refuse(EINVAL);
    if (lock.end < lock.start) refuse(EINVAL);
    return {static_cast<short>(lock.type), file_offset(lock.start), file_offset(lock.end)};
}

}  // namespace runcell::fs
