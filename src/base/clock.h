#pragma once

#include <chrono>
#include <string>

namespace runcell {

std::chrono::nanoseconds wall_time();  // Since the epoch.

std::string format_time(std::chrono::nanoseconds since_epoch);  // RFC 3339, in UTC.

}  // namespace runcell
