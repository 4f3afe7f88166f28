// What a guest says of its workload, made safe to print.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "protocol/guest.h"

namespace runcell::executor::vm {

// A guest's processes as `ps -ef` would show them.
std::string table_of(const std::vector<protocol::ProcessEntry>& processes);

Json parse_statistics(std::string_view text);

}  // namespace runcell::executor::vm
