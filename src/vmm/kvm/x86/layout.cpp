#include "vmm/kvm/x86/layout.h"

#include "base/error.h"
#include "vmm/kvm/mapping.h"

namespace runcell::vmm::kvm::x86 {

void check_memory_size(std::uint64_t size) {
    constexpr std::uint64_t least = 2 * extended_memory_start;
    constexpr std::uint64_t most = 1000ULL << 30;  // AMD reserves the addresses just below 1 TiB.
    if (size < least || size > most || size % page_size != 0) {
        fail("a machine's memory is {} MiB to {} GiB in whole pages, not {} bytes", least >> 20, most >> 30,
             size);
    }
}

virtio::GuestMemory place_memory(std::span<std::byte> ram) {
    std::vector<virtio::GuestMemory::Region> regions = {{0, ram.first(std::min(ram.size(), hole_start))}};
    if (ram.size() > hole_start) regions.push_back({hole_end, ram.subspan(hole_start)});
    return virtio::GuestMemory(std::move(regions));
}

}  // namespace runcell::vmm::kvm::x86
