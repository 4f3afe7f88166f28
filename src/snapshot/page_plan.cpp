#include "snapshot/page_plan.h"

#include <algorithm>

#include "vmm/kvm/mapping.h"

namespace runcell::snapshot {
namespace {

using vmm::kvm::huge_page_size;

std::uint64_t bytes_within(const Extents& runs, const Extent& block) {
    std::uint64_t bytes = 0;
    for (const Extent& run : runs)
        bytes += std::clamp(run.end(), block.offset, block.end()) -
                 std::clamp(run.offset, block.offset, block.end());
    return bytes;
}

void add(Extents& runs, const Extent& block) {
    runs.push_back(block);
    std::ranges::sort(runs, {}, &Extent::offset);
    Extents merged;
    for (const Extent& run : runs) {
        if (merged.empty() || run.offset > merged.back().end()) merged.push_back(run);
        merged.back().size = std::max(merged.back().end(), run.end()) - merged.back().offset;
    }
    runs = std::move(merged);
}

}  // namespace

PagePlan plan_pages(std::uint64_t memory_size, const Extents& data, const vmm::kvm::TouchedPages& touched,
                    const std::function<bool(const Extent& block)>& share) {
    PagePlan plan{data, {}, touched};
    for (Extent block{0, huge_page_size}; block.end() <= memory_size; block.offset += huge_page_size) {
        const std::uint64_t used = bytes_within(touched.all, block);
        if (bytes_within(data, block) == 0) {
            if (used == 0) add(plan.huge, block);  // Only a container that does some work gets that far.
        } else if (used > 0 && bytes_within(touched.written, block) == 0 && share(block)) {
            add(plan.mapped, block);
            add(plan.touched.all, block);
        }
    }
    return plan;
}

}  // namespace runcell::snapshot
