#pragma once

#include <sys/resource.h>

#include <algorithm>

#include "base/error.h"

namespace runcell {

// Raises a file server's limit as far as it may, since it holds the files of many processes. Returns the part
// that is for files, after `kept` more for other uses.
inline std::size_t claim_descriptors(rlim_t kept = 0) {
    constexpr rlim_t most = 1 << 20;  // What Linux allows by default.
    rlimit limit{};
    check(::getrlimit(RLIMIT_NOFILE, &limit), "read the descriptor limit");
    if (const rlimit raised{most, most}; ::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
    limit.rlim_cur = limit.rlim_max;
    check(::setrlimit(RLIMIT_NOFILE, &limit), "raise the descriptor limit");
    return limit.rlim_max -
           std::min(std::clamp<rlim_t>(limit.rlim_max / 64, 72, 2048) + kept, limit.rlim_max / 2);
}

}  // namespace runcell
