#include "virtio/guest_memory.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace runcell::virtio {

GuestMemory::GuestMemory(std::vector<Region> regions) : regions_(std::move(regions)) {
    std::ranges::sort(regions_, {}, &Region::address);
    std::uint64_t end = 0;
    for (const Region& region : regions_) {
        if (region.address < end || __builtin_add_overflow(region.address, region.bytes.size(), &end)) {
            fail("guest RAM at {:#x} overlaps other RAM or wraps around", region.address);
        }
    }
}

std::span<std::byte> GuestMemory::slice(std::uint64_t address, std::uint64_t size) const {
    for (const Region& region : regions_) {
        const std::uint64_t offset = address - region.address;
        if (address >= region.address && offset <= region.bytes.size() &&
            size <= region.bytes.size() - offset) {
            return region.bytes.subspan(offset, size);
        }
    }
    fail("{} bytes at {:#x} are not guest RAM", size, address);
}

void copy_once(void* target, const void* shared, std::size_t size) {
    std::memcpy(target, shared, size);
    asm volatile("" : : "r"(target) : "memory");
}

}  // namespace runcell::virtio
