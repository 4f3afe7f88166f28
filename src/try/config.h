#pragma once

#include "try/try.h"

namespace runcell::trying {

inline constexpr const char* hostname = "runcell";

// `hidden` are masked wherever a mount would show them. With `network`, it asks for the host's.
Json make_config(const TryOptions& options, const std::string& folder, const std::vector<std::string>& hidden,
                 bool network);

}  // namespace runcell::trying
