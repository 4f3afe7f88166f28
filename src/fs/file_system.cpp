#include "fs/file_system.h"

#include "base/clock.h"
#include "base/error.h"

namespace runcell::fs {

void refuse(int error) {
    throw SystemError(error, "serve a file request");
}

Opened::Cache keep_if_unchanged(std::int64_t changed, std::int64_t& cached_version) {
    // Two changes within one tick of the host's clock may leave the same ctime.
    constexpr std::chrono::nanoseconds clock_tick = std::chrono::milliseconds(20);
    const bool unchanged = cached_version == changed;
    cached_version = changed < (wall_time() - clock_tick).count() ? changed : -1;
    return unchanged ? Opened::Cache::keep : Opened::Cache::refill;
}

Name::Name(std::string text) : text_(std::move(text)) {
    constexpr std::size_t longest = 1024;  // FUSE's own limit; most file systems stop at 255.
    constexpr std::string_view separators("/\0", 2);
    if (text_.size() > longest) refuse(ENAMETOOLONG);
    if (text_.empty() || text_ == "." || text_ == "..") refuse(EINVAL);
    if (text_.find_first_of(separators) != std::string::npos) refuse(EINVAL);
}

}  // namespace runcell::fs
