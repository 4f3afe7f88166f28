// What to run, worked out inside the container.
#pragma once

#include <string>
#include <vector>

#include "oci/process.h"

namespace runcell::container {

// The last of each name wins, and HOME comes from /etc/passwd if it is not given.
std::vector<std::string> complete_environment(const oci::Process& process);

// Fails in the words by which engines choose exit codes 126 and 127.
std::string find_executable(const std::string& name, const std::vector<std::string>& environment);

}  // namespace runcell::container
