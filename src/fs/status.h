// Asking the host about a file, and about the file system that holds it.
#pragma once

#include "base/fd.h"
#include "fs/file_system.h"

namespace runcell::fs {

// A descriptor's name in /proc/self/fd, for calls that do not take O_PATH descriptors. It leads to that very
// inode, even a symlink's, and no further.
inline std::string own_name(const Fd& file) {
    return std::to_string(file.get());
}

struct statx examine(const Fd& file);
std::optional<struct statx> examine(const Fd& folder, const Name& name);  // Follows no symlink.
std::int64_t in_nanoseconds(const statx_timestamp& time);

enum class Backing {
    local,
    overlay,
    other,   // Perhaps across a network, where a failed write is reported only by close.
    sealed,  // A window on the host's kernel, such as proc. It shows as empty and is never entered.
};

struct statfs usage_of(const Fd& file);
Backing backing_of(const struct statfs& usage);
inline Backing backing_of(const Fd& file) {
    return backing_of(usage_of(file));
}

}  // namespace runcell::fs
