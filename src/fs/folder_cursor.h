#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/fd.h"
#include "fs/file_system.h"

namespace runcell::fs {

// Reads a host folder in order. What one reply has no room for waits here for the next.
//
// ext4's offsets are 64-bit hashes, which a 32-bit program cannot hold. As ext4 does for such a program, this
// gives their upper halves. They need no table, and so still work after a checkpoint.
class FolderCursor {
public:
    void seek(const Fd& folder, std::int64_t offset);
    std::optional<FolderItem> peek(const Fd& folder);  // Its name lasts until the next peek.
    void advance();

private:
    std::int64_t shown(std::int64_t next_on_host) const;

    std::vector<char> records_;
    std::size_t next_ = 0;     // Into the records.
    std::int64_t offset_ = 0;  // Of that record, as shown.
    bool is_hashed_ = false;
    std::map<std::int64_t, std::int64_t> displaced_;  // The host's offsets whose upper half was taken.
};

}  // namespace runcell::fs
