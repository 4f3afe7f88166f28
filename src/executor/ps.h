#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace runcell::executor {

// What the host's ps prints with these options, or -ef, less the lines of other processes.
std::string ps_lines_of(const std::vector<pid_t>& pids, std::vector<std::string> options);

}  // namespace runcell::executor
