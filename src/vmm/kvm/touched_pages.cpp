#include "vmm/kvm/touched_pages.h"

#include <sys/mman.h>
#include <sys/uio.h>

#include "base/file.h"
#include "vmm/kvm/extents.h"
#include "vmm/kvm/mapping.h"

namespace runcell::vmm::kvm {

// A fault on a file's page maps its neighbours too, as far as the mapping goes. So each page is made a
// mapping of its own, by advice that has no other effect here.
TouchRecorder::TouchRecorder(std::span<std::byte> memory, const Extents& inherited)
    : memory_(memory), page_map_(open_file("/proc/self/pagemap", O_RDONLY)) {
    for (const Extent& extent : inherited) {
        for (std::uint64_t offset = extent.offset; offset < extent.end(); offset += 2 * page_size)
            check(::madvise(&memory[offset], page_size, MADV_DONTDUMP), "tell the guest's pages apart");
    }
}

TouchedPages TouchRecorder::so_far() const {
    constexpr std::uint64_t present = 1ULL << 63, of_file = 1ULL << 61, exclusive = 1ULL << 56;
    std::vector<std::uint64_t> entries(memory_.size() / page_size);
    const iovec room{entries.data(), entries.size() * sizeof(std::uint64_t)};
    const auto first = static_cast<off_t>(reinterpret_cast<std::uintptr_t>(memory_.data()) / page_size);
    check(::preadv(page_map_.get(), &room, 1, first * off_t{sizeof(std::uint64_t)}), "read the page map");
    TouchedPages touched;
    for (std::size_t page = 0; page < entries.size(); ++page) {
        if ((entries[page] & present) == 0) continue;
        add_page(touched.all, page * page_size);
        if ((entries[page] & (of_file | exclusive)) == exclusive) add_page(touched.written, page * page_size);
    }
    return touched;
}

}  // namespace runcell::vmm::kvm
