// The part of git's diff format that carries a file whole.
#pragma once

#include <string>

#include "base/fd.h"

namespace runcell::stage {

std::string blob_id(const Fd& file, std::size_t digits);  // 40 for SHA-1, 64 for SHA-256.

// From the index line on. A file that does not exist is null.
void append_binary_diff(std::string& text, const Fd* before, const Fd* after);

}  // namespace runcell::stage
