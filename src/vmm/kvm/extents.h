// Which parts of a machine's memory are worth saving.
#pragma once

#include <span>

#include "base/extent.h"

namespace runcell::vmm::kvm {

// What a page that is not in this process's memory can hold.
struct MemoryOrigin {
    Extents inherited;              // From a saved machine. The rest began as zeros.
    std::uint64_t unswappable = 0;  // How many bytes at the start.
};

void add_page(Extents& runs, std::uint64_t offset);  // It must lie after them all.

Extents find_data(std::span<const std::byte> memory,
                  const MemoryOrigin& origin);  // The pages that are not zeros.

// Bridges ever wider gaps until at most `limit` are left.
Extents coalesce(Extents extents, std::size_t limit);

// Throws unless they are whole pages, in order, apart, and inside the memory.
void check_extents(const Extents& extents, std::uint64_t memory_size);

}  // namespace runcell::vmm::kvm
