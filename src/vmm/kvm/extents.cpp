#include "vmm/kvm/extents.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "vmm/kvm/mapping.h"

namespace runcell::vmm::kvm {
namespace {

// One byte for each page, odd if the page may hold data. It spares us from touching all the others.
std::vector<unsigned char> candidate_pages(std::span<const std::byte> memory, const MemoryOrigin& origin) {
    std::vector<unsigned char> pages(memory.size() / page_size, 1);
    struct sysinfo host {};
    check(::sysinfo(&host), "ask whether the host has swap");
    // A page in swap looks the same to mincore as one that was never touched.
    const std::size_t told_apart = host.totalswap != 0 ? origin.unswappable : memory.size();
    check(::mincore(const_cast<std::byte*>(memory.data()), told_apart, pages.data()),
          "find the memory in use");
    for (const Extent& extent : origin.inherited)
        std::fill_n(&pages.at(extent.offset / page_size), extent.size / page_size, 1);
    return pages;
}

}  // namespace

void add_page(Extents& runs, std::uint64_t offset) {
    if (runs.empty() || runs.back().end() != offset) runs.push_back({offset, 0});
    runs.back().size += page_size;
}

Extents find_data(std::span<const std::byte> memory, const MemoryOrigin& origin) {
    const std::vector<std::byte> zeros(page_size);
    const std::vector<unsigned char> candidates = candidate_pages(memory, origin);
    Extents runs;
    for (std::size_t offset = 0; offset < memory.size(); offset += page_size) {
        if (candidates[offset / page_size] % 2 == 0) continue;
        if (std::memcmp(&memory[offset], zeros.data(), page_size) != 0) add_page(runs, offset);
    }
    return runs;
}

Extents coalesce(Extents extents, std::size_t limit) {
    for (std::uint64_t gap = page_size; extents.size() > limit; gap *= 2) {
        Extents fewer;
        for (const Extent& extent : extents) {
            if (fewer.empty() || extent.offset - fewer.back().end() > gap) fewer.push_back(extent);
            fewer.back().size = extent.end() - fewer.back().offset;
        }
        extents = std::move(fewer);
    }
    return extents;
}

void check_extents(const Extents& extents, std::uint64_t memory_size) {
    std::uint64_t reached = 0;
    for (const Extent& extent : extents) {
        if (extent.size == 0 || (extent.offset | extent.size) % page_size != 0)
            fail("an extent is not made of whole pages");
        if (extent.offset > memory_size || extent.size > memory_size - extent.offset)
            fail("an extent lies outside the machine's memory");
        if (extent.offset < std::exchange(reached, extent.end())) fail("an extent is out of order");
    }
}

}  // namespace runcell::vmm::kvm
