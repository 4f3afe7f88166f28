#pragma once

#include <cstdint>
#include <string>

namespace runcell::cli {

// "512", "1.5g" or "64 MiB", or -1 for no limit. Every unit is a power of 1024, as in runc and Docker.
std::int64_t parse_size(std::string_view flag, std::string_view text);

std::string format_size(std::uint64_t bytes);

}  // namespace runcell::cli
