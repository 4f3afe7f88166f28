#pragma once

#include <cstdint>

#include "base/fd.h"

namespace runcell::fs {

// Blocks of zeros count for nothing, so a copy may have other holes. A stored format.
std::uint64_t checksum_of(const Fd& file, std::uint64_t size);

}  // namespace runcell::fs
