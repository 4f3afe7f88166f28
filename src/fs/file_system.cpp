#include "fs/file_system.h"

#include "base/error.h"

namespace runcell::fs {

void refuse(int error) {
    throw SystemError(error, "serve a file request");
}

Name::Name(std::string text) : text_(std::move(text)) {
    constexpr std::size_t longest = 1024;  // FUSE's own limit; most file systems stop at 255.
    constexpr std::string_view separators("/\0", 2);
    if (text_.size() > longest) refuse(ENAMETOOLONG);
    if (text_.empty() || text_ == "." || text_ == "..") refuse(EINVAL);
    if (text_.find_first_of(separators) != std::string::npos) refuse(EINVAL);
}

}  // namespace runcell::fs
