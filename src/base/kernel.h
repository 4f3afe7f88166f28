// Which kernel this process runs on.
#pragma once

#include <string>

namespace runcell {

std::string current_boot_id();
std::string kernel_release();
bool kernel_is_at_least(const char* release);

}  // namespace runcell
