#pragma once

#include <string>

namespace runcell::container {

// For the end of a `try`: how to allow a network, if this namespace has none and something tried to use it.
std::string offline_hint(bool has_failed);

}  // namespace runcell::container
