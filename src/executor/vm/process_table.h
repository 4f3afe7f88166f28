#pragma once

#include <string>
#include <vector>

#include "protocol/messages.h"

namespace runcell::executor::vm {

// A guest's processes as `ps -ef` would show them.
std::string table_of(const std::vector<protocol::ProcessEntry>& processes);

}  // namespace runcell::executor::vm
