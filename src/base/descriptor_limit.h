#pragma once

#include <sys/resource.h>

#include <algorithm>

#include "base/error.h"

namespace runcell {

// Raises a file server's limit, and returns the half that is for files. The rest is for locks and
// connections.
inline std::size_t claim_descriptors() {
    rlimit limit{};
    check(::getrlimit(RLIMIT_NOFILE, &limit), "read the descriptor limit");
    limit.rlim_cur = limit.rlim_max;
    check(::setrlimit(RLIMIT_NOFILE, &limit), "raise the descriptor limit");
    return std::min<std::size_t>(limit.rlim_max / 2, 1 << 16);
}

}  // namespace runcell
