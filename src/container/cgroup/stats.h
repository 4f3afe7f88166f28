#pragma once

#include "container/cgroup/folders.h"

namespace runcell::cgroup {

// As `runc events --stats` has them under "data". What a controller does not report is left out.
Json read_stats(const Folders& folders);

std::uint64_t count_oom_kills(const Folders& folders);

}  // namespace runcell::cgroup
