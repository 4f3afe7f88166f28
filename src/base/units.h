#pragma once

#include <cstdint>

namespace runcell {

inline constexpr std::uint64_t mebibyte = 1 << 20;

}  // namespace runcell
