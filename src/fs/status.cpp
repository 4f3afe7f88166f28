#include "fs/status.h"

#include <fcntl.h>
#include <linux/magic.h>

#include "base/error.h"

namespace runcell::fs {

constexpr unsigned wanted_fields = STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID;

struct statx examine(const Fd& file) {
    struct statx status {};
    check(::statx(file.get(), "", AT_EMPTY_PATH, wanted_fields, &status), "examine a file");
    return status;
}

std::optional<struct statx> examine(const Fd& folder, const Name& name) {
    struct statx status {};
    const int result =
        ::statx(folder.get(), name.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, wanted_fields, &status);
    if (result < 0 && errno == ENOENT) return std::nullopt;
    check(result, "examine a file");
    return status;
}

std::int64_t in_nanoseconds(const statx_timestamp& time) {
    // Unsigned, since the guest can set a time that overflows.
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

struct statfs usage_of(const Fd& file) {
    struct statfs usage {};
    check(::fstatfs(file.get(), &usage), "examine a file system");
    return usage;
}

Backing backing_of(const struct statfs& usage) {
    switch (static_cast<std::uint32_t>(usage.f_type)) {
    case BTRFS_SUPER_MAGIC:
    case EXT4_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case TMPFS_MAGIC:
    case XFS_SUPER_MAGIC:
    case 0x2fc12fc1:  // ZFS
        return Backing::local;
    case OVERLAYFS_SUPER_MAGIC:
        return Backing::overlay;
    case AAFS_MAGIC:
    case ANON_INODE_FS_MAGIC:
    case BINDERFS_SUPER_MAGIC:
    case BINFMTFS_MAGIC:
    case BPF_FS_MAGIC:
    case CGROUP_SUPER_MAGIC:
    case CGROUP2_SUPER_MAGIC:
    case DEBUGFS_MAGIC:
    case DEVPTS_SUPER_MAGIC:
    case EFIVARFS_MAGIC:
    case NSFS_MAGIC:
    case PROC_SUPER_MAGIC:
    case PSTOREFS_MAGIC:
    case RDTGROUP_SUPER_MAGIC:
    case SECURITYFS_MAGIC:
    case SELINUX_MAGIC:
    case SMACK_MAGIC:
    case SYSFS_MAGIC:
    case TRACEFS_MAGIC:
    case XENFS_SUPER_MAGIC:
    case 0x19800202:  // mqueue
    case 0x50494446:  // pidfs
    case 0x62656570:  // configfs
    case 0x65735543:  // fusectl
    case 0x67596969:  // rpc_pipefs
    case 0x6e667364:  // nfsd
        return Backing::sealed;
    default:
        return Backing::other;
    }
}

}  // namespace runcell::fs
