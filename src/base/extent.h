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

}  // namespace runcell
