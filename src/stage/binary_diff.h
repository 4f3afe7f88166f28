// The part of git's diff format that carries a file whole.
#pragma once

#include <string>

#include "base/fd.h"

namespace runcell::stage {

// From the index line on. A file that does not exist is null.
void append_binary_diff(std::string& text, const Fd* before, const Fd* after);

}  // namespace runcell::stage
