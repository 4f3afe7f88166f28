#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace runcell::virtio {

// The guest's RAM as this process sees it. It owns no mapping.
class GuestMemory {
public:
    struct Region {
        std::uint64_t address;  // Guest-physical.
        std::span<std::byte> bytes;
    };

    GuestMemory() = default;
    explicit GuestMemory(std::vector<Region> regions);  // Refuses regions that overlap or wrap around.

    // The one door. Throws unless the whole range lies in a single region.
    std::span<std::byte> slice(std::uint64_t address, std::uint64_t size) const;

    const std::vector<Region>& regions() const { return regions_; }  // In order of address.

private:
    std::vector<Region> regions_;
};

// Copies bytes that the guest may be rewriting. The compiler cannot go back to the source later.
void copy_once(void* target, const void* shared, std::size_t size);

}  // namespace runcell::virtio
