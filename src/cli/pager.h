#pragma once

#include <string_view>

namespace runcell::cli {

bool is_on_terminal();  // Standard output.
bool wants_colour();

// Through $PAGER or less, on a terminal.
void page(std::string_view text);

}  // namespace runcell::cli
