#pragma once

#include <span>
#include <string>

#include "cli/command.h"

namespace runcell::cli {

std::string program_help(std::span<const Command* const> commands, std::span<const Flag> global_flags);
std::string command_help(const Command& command);
std::string usage_of(const Command& command);
std::string version_text();

}  // namespace runcell::cli
