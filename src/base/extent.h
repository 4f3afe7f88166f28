#pragma once

#include <cstdint>
#include <vector>

namespace runcell {

struct Extent {
    std::uint64_t offset;
    std::uint64_t size;

    std::uint64_t end() const { return offset + size; }
};

using Extents = std::vector<Extent>;

constexpr std::uint64_t round_up(std::uint64_t size, std::uint64_t unit) {
    return (size + unit - 1) / unit * unit;
}

}  // namespace runcell
