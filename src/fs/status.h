// Asking the host about a file, and about the file system that holds it.
#pragma once

#include "base/fd.h"
#include "fs/file_system.h"

namespace runcell::fs {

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
