#pragma once

#include "runtime/trial.h"

namespace runcell::runtime {

inline constexpr const char* trial_hostname = "runcell";

// `hidden` are masked wherever a mount would show them. With `network`, it asks for the host's.
Json trial_config(const Trial& trial, const std::string& folder, const std::vector<std::string>& hidden,
                  bool network);

}  // namespace runcell::runtime
