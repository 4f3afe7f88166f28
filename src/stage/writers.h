// Whether a program could still write to a file that has lost its name.
#pragma once

#include "fs/stage/tree.h"

namespace runcell::stage {

enum class Writers { none, some, untold };

// Those that have it open for writing, or mapped. Only a regular file has any.
Writers writers_of(const fs::Tree& tree, const std::string& path);

}  // namespace runcell::stage
