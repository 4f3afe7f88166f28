#pragma once

#include <sys/types.h>

#include <vector>

namespace runcell::guest {

// Sends the host what these processes have written through shared mappings. sync(2) would do that too, but
// would also wait for the host to write out its whole file system.
void write_back_mappings(const std::vector<pid_t>& processes);

}  // namespace runcell::guest
