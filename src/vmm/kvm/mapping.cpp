#include "vmm/kvm/mapping.h"

#include <linux/mman.h>
#include <sys/mman.h>

#include <bit>
#include <cstring>

#include "base/error.h"

namespace runcell::vmm::kvm {
namespace {

std::span<std::byte> map(void* address, std::size_t size, int flags, int fd, std::size_t offset,
                         std::string_view purpose) {
    void* start = ::mmap(address, size, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
    if (start == MAP_FAILED) throw SystemError(errno, "map", purpose);
    ::madvise(start, size, MADV_DONTFORK);
    return {static_cast<std::byte*>(start), size};
}

// One entry of a page table stands for a whole table. With pages of 16 or 64 KiB that is 32 or 512 MiB, which
// a single touch would take from a container's limit.
bool transparent_huge_pages_suit() {
    return page_size / sizeof(std::uint64_t) * page_size == huge_page_size;
}

}  // namespace

Mapping::Mapping(std::size_t size, std::string_view purpose)
    : bytes_(map(nullptr, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0, purpose)) {}

Mapping::Mapping(const Fd& file, std::size_t size, std::string_view purpose)
    : bytes_(map(nullptr, size, MAP_SHARED, file.get(), 0, purpose)) {}

Mapping Mapping::for_guest(std::size_t size) {
    Mapping room(size + huge_page_size, format("{} MiB for the guest's memory", size >> 20));
    std::span<std::byte> all = std::exchange(room.bytes_, {});
    const std::size_t lead = -reinterpret_cast<std::uintptr_t>(all.data()) % huge_page_size;
    if (lead > 0) ::munmap(all.data(), lead);
    ::munmap(&all[lead + size], huge_page_size - lead);
    ::madvise(&all[lead], size, MADV_NOHUGEPAGE);
    return Mapping(all.subspan(lead, size));
}

// A host that has none refuses, and small pages serve.
void Mapping::prefer_huge_pages(std::size_t offset, std::size_t size) const {
    if (transparent_huge_pages_suit()) ::madvise(bytes_.subspan(offset, size).data(), size, MADV_HUGEPAGE);
}

bool Mapping::collapse(std::size_t offset, std::size_t size) const {
    return transparent_huge_pages_suit() &&
           ::madvise(bytes_.subspan(offset, size).data(), size, MADV_COLLAPSE) == 0;
}

// If this fails, as before Linux 5.14, the pages come when they are touched.
void Mapping::populate(std::size_t offset, std::size_t size) const {
    ::madvise(bytes_.subspan(offset, size).data(), size, MADV_POPULATE_WRITE);
}

void Mapping::overlay_huge_pages(std::size_t size, std::size_t at_least) {
    constexpr int huge =
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | std::countr_zero(huge_page_size) << MAP_HUGE_SHIFT;
    try {
        const Mapping reserved(map(nullptr, at_least, huge, -1, 0, {}));
    } catch (const SystemError&) {
        fail("the host has fewer than {} free huge pages of 2 MiB: raise vm.nr_hugepages",
             at_least / huge_page_size);
    }
    map(bytes_.first(size).data(), size, huge | MAP_FIXED | MAP_NORESERVE, -1, 0, "the guest's memory");
}

Mapping::~Mapping() {
    if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

void Mapping::overlay(std::size_t offset, std::size_t size, const Fd& file, std::size_t file_offset) {
    if (offset > bytes_.size() || size > bytes_.size() - offset) {
        fail("{} bytes at {:#x} lie outside the machine's memory", size, offset);
    }
    map(&bytes_[offset], size, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file.get(), file_offset,
        "saved memory");
}

void copy_from_file(const Fd& file, std::size_t offset, std::span<std::byte> target) {
    if (target.empty()) return;
    const std::size_t lead = offset % page_size, size = lead + target.size();
    void* view = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file.get(),
                        static_cast<off_t>(offset - lead));
    if (view == MAP_FAILED) throw SystemError(errno, "map it");
    std::memcpy(target.data(), static_cast<const std::byte*>(view) + lead, target.size());
    ::munmap(view, size);
}

}  // namespace runcell::vmm::kvm
