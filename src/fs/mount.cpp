#include "fs/mount.h"

#include <linux/magic.h>
#include <sys/statvfs.h>

#include "base/error.h"
#include "fs/file_system.h"

namespace runcell::fs {

namespace {

std::uint64_t mapped(const std::map<std::uint64_t, std::uint64_t>& exceptions, std::uint64_t number) {
    const auto found = exceptions.find(number);
    return found == exceptions.end() ? number : found->second;
}

}  // namespace

std::uint64_t InodeNumbers::translate(dev_t device, std::uint64_t inode) {
    return mapped(shown_, fold(device, inode));
}

void InodeNumbers::renumber(dev_t device, std::uint64_t inode, std::uint64_t wanted) {
    const std::uint64_t own = fold(device, inode), given_up = mapped(shown_, own),
                        other = mapped(folded_, wanted);
    if (given_up == wanted) return;
    shown_[own] = wanted;
    folded_[wanted] = own;
    shown_[other] = given_up;
    folded_[given_up] = other;
}

std::uint64_t InodeNumbers::fold(dev_t device, std::uint64_t inode) {
    constexpr unsigned kept_bits = 48;
    const std::pair range(device, static_cast<std::uint16_t>(inode >> kept_bits));
    auto known = prefixes_.find(range);
    if (known == prefixes_.end()) {
        if (prefixes_.size() > UINT16_MAX) refuse(EOVERFLOW);
        known = prefixes_.emplace(range, static_cast<std::uint16_t>(prefixes_.size())).first;
    }
    return std::uint64_t{known->second} << kept_bits | (inode & ((1ULL << kept_bits) - 1));
}

long restrictions_of(const Fd& mount) {
    struct statfs usage {};
    check(::fstatfs(mount.get(), &usage), "read a mount's flags");
    return usage.f_flags & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
}

Backing backing_of(const Fd& file) {
    struct statfs usage {};
    check(::fstatfs(file.get(), &usage), "identify a file system");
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
