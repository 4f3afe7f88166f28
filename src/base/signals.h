#pragma once

#include <string_view>

#include "base/fd.h"

namespace runcell {

void block_all_signals();

// Blocks them, and returns a descriptor from which they are read instead.
Fd catch_all_signals();
int next_signal(const Fd& signals);

// Defaults and an empty mask, as a new program expects.
void reset_signals();

int parse_signal(std::string_view name);  // "TERM", "sigterm", "RTMIN+3" or "15".

}  // namespace runcell
