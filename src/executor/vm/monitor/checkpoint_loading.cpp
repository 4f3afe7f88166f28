#include "executor/vm/monitor/checkpoint_loading.h"

#include <set>

#include "snapshot/mapped_memory.h"

namespace runcell::executor::vm {
namespace {

using vmm::kvm::huge_page_size;
using vmm::kvm::Mapping;

std::size_t size_in_huge_pages(const Extents& extents) {
    std::set<std::uint64_t> pages;
    for (const Extent& extent : extents) {
        for (std::uint64_t page = extent.offset / huge_page_size; page * huge_page_size < extent.end();
             ++page)
            pages.insert(page);
    }
    return pages.size() * huge_page_size;
}

}  // namespace

vmm::kvm::SavedMachine load_machine(const RestoreSource& origin, std::uint64_t room, const Fd& fault,
                                    std::optional<snapshot::Pager>& pager) {
    const snapshot::ImageIndex& index = origin.image.index();
    const std::size_t size = index.memory_mib * mebibyte;
    const bool huge = origin.memory == MemoryMode::huge_faults;
    Mapping memory = Mapping::for_guest(room);
    if (huge) memory.overlay_huge_pages(size, size_in_huge_pages(index.extents));
    if (origin.memory == MemoryMode::file) {
        snapshot::map_checked_memory(origin.image, memory);
    } else {
        pager.emplace(origin.image, memory, huge ? huge_page_size : vmm::kvm::page_size, fault);
    }
    return {std::move(memory), size, {index.extents, huge ? size : 0}, index.machine};
}

}  // namespace runcell::executor::vm
