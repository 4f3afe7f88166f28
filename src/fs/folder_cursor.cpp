#include "fs/folder_cursor.h"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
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
    if (offset == offset_ && offset != 0) return;  // A rewind must show what has changed.
    is_hashed_ = ::lseek(folder.get(), 0, SEEK_END) == INT64_MAX;
    std::int64_t on_host = offset;
    if (is_hashed_ && offset > INT32_MAX) {
        offset >>= 32;  // A guest in an older checkpoint holds the whole hash.
    } else if (is_hashed_) {
        on_host = displaced_.contains(offset) ? displaced_[offset] : offset << 32;
    }
    records_.clear();
    next_ = 0;
    offset_ = 0;
    check(::lseek(folder.get(), on_host, SEEK_SET), "seek in a folder");
    offset_ = offset;
}

std::int64_t FolderCursor::shown(std::int64_t next_on_host) const {
    return is_hashed_ ? std::max(next_on_host >> 32, offset_ + 1) : next_on_host;
}

std::optional<FolderItem> FolderCursor::peek(const Fd& folder) {
    if (next_ == records_.size()) {
        char batch[batch_size];
        records_.assign(batch,
                        batch + check(::getdents64(folder.get(), batch, sizeof batch), "list a folder"));
        next_ = 0;
        if (records_.empty()) return std::nullopt;
    }
    const dirent64 fixed = fixed_part(&records_[next_]);
    return FolderItem{&records_[next_ + name_offset], fixed.d_ino, fixed.d_type, shown(fixed.d_off)};
}

void FolderCursor::advance() {
    const dirent64 fixed = fixed_part(&records_[next_]);
    next_ += fixed.d_reclen;
    offset_ = shown(fixed.d_off);
    if (is_hashed_ && offset_ != fixed.d_off >> 32) displaced_[offset_] = fixed.d_off;
}

}  // namespace runcell::fs
