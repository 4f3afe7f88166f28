// What ps shows as this process's command.
#pragma once

#include <span>
#include <string_view>

namespace runcell {

void note_own_arguments(std::span<char* const> arguments);  // Once, from main.

// Overwrites those arguments, and is cut to their length.
void set_process_title(std::string_view title);

}  // namespace runcell
