// What is remembered of an open file when its client is saved.
#pragma once

#include "base/archive.h"
#include "fs/file_system.h"

namespace runcell::fs {

struct SavedContents {
    static SavedContents of(const struct statx& status, bool has_name);

    // Throws if the file under its name is not as it was.
    void check_unchanged(const struct statx& status) const;

    // For one that has no name: a copy with none either, on the folder's file system.
    Fd recreate(const Fd& folder, const Carry& carry) const;

    bool has_name = true;
    std::uint32_t mode = 0, uid = 0, gid = 0;
    std::uint64_t size = 0;
    std::int64_t modified_seconds = 0;
    std::uint32_t modified_ns = 0;

    void persist(Archive& archive) { archive(has_name, mode, uid, gid, size, modified_seconds, modified_ns); }
};

}  // namespace runcell::fs
