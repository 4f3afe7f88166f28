#include "fs/folder_cursor.h"

#include <dirent.h>
#include <unistd.h>

#include <cstddef>
#include <cstring>

#include "base/error.h"

namespace runcell::fs {
namespace {

constexpr std::size_t batch_size = 4096;
constexpr std::size_t name_offset = offsetof(dirent64, d_name);

dirent64 fixed_part(const char* record) {
    dirent64 fixed;
    std::memcpy(&fixed, record, name_offset);
    return fixed;
}

}  // namespace

void FolderCursor::seek(const Fd& folder, std::int64_t offset) {
    const bool rewinding = offset == 0 && started_;  // That must show what has changed.
    if (offset == offset_ && !rewinding) return;
    check(::lseek(folder.get(), offset, SEEK_SET), "seek in a folder");
    records_.clear();
    next_ = 0;
    offset_ = offset;
}

std::optional<FolderItem> FolderCursor::peek(const Fd& folder) {
    if (next_ == records_.size()) {
        char batch[batch_size];
        records_.assign(batch,
                        batch + check(::getdents64(folder.get(), batch, sizeof batch), "list a folder"));
        next_ = 0;
        started_ = true;
        if (records_.empty()) return std::nullopt;
    }
    const dirent64 fixed = fixed_part(&records_[next_]);
    return FolderItem{&records_[next_ + name_offset], fixed.d_ino, fixed.d_type, fixed.d_off};
}

void FolderCursor::advance() {
    const dirent64 fixed = fixed_part(&records_[next_]);
    next_ += fixed.d_reclen;
    offset_ = fixed.d_off;
}

}  // namespace runcell::fs
