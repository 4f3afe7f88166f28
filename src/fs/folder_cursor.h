#pragma once

#include <cstdint>
#include <vector>

#include "base/fd.h"
#include "fs/file_system.h"

namespace runcell::fs {

// Reads a host folder in order. What one reply has no room for waits here for the next.
class FolderCursor {
public:
    void seek(const Fd& folder, std::int64_t offset);
    std::optional<FolderItem> peek(const Fd& folder);  // Its name lasts until the next peek.
    void advance();

private:
    std::vector<char> records_;
    std::size_t next_ = 0;     // Into the records.
    std::int64_t offset_ = 0;  // Of that record, in the folder.
    bool started_ = false;
};

}  // namespace runcell::fs
