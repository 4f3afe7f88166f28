// How a template's memory is given to a VM. Each small page costs a start several times what its bytes do.
#pragma once

#include <functional>

#include "vmm/kvm/touched_pages.h"

namespace runcell::snapshot {

struct PagePlan {
    Extents mapped;  // From the file. The rest is zeros.
    Extents huge;    // Of those zeros, what gets huge pages.
    vmm::kvm::TouchedPages touched;

    void persist(Archive& archive) { archive(mapped, huge, touched); }
};

// `share` tries to make a block of the file one huge page, and says whether it has.
PagePlan plan_pages(std::uint64_t memory_size, const Extents& data, const vmm::kvm::TouchedPages& touched,
                    const std::function<bool(const Extent& block)>& share);

}  // namespace runcell::snapshot
