#pragma once

#include <chrono>

#include "cli/arguments.h"

namespace runcell::cli {

// As Go spells one, such as 100ms or 1m30s; or in days, as 7d; or as a number of seconds.
std::chrono::nanoseconds parse_duration(const std::string& flag, std::string text);
std::optional<std::chrono::nanoseconds> read_duration(const Arguments& arguments, const std::string& flag);

}  // namespace runcell::cli
