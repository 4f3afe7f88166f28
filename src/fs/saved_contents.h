// What is remembered of an open file when its client is saved.
#pragma once

#include <functional>
#include <memory>

#include "base/archive.h"
#include "fs/file_system.h"

namespace runcell::fs {

struct SavedContents {
    struct Fingerprint {
        std::uint64_t inode;
        std::int64_t changed_seconds, changed_ns;
        std::uint64_t checksum;
    };

    static SavedContents of(const struct statx& status, bool has_name);

    using OpenToRead = std::function<std::shared_ptr<const Fd>()>;

    // For one that will be found again by name. Reads it in full, if it may be read.
    void take_fingerprint(const OpenToRead& open);

    // These throw if the file under its name is not as it was. The second reads it if it is a copy, or has
    // been touched.
    void check_unchanged(const struct statx& status) const;
    void check_fingerprint(const struct statx& status, const OpenToRead& open) const;

    // For one that has no name: a copy with none either, on the folder's file system.
    Fd recreate(const Fd& folder, const Carry& carry) const;

    bool has_name = true;
    std::uint32_t mode = 0, uid = 0, gid = 0;
    std::uint64_t size = 0;
    std::int64_t modified_seconds = 0;
    std::uint32_t modified_ns = 0;
    std::optional<Fingerprint> fingerprint;

    void persist(Archive& archive);
};

}  // namespace runcell::fs
