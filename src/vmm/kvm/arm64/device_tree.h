// Tells Linux what the machine has.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/extent.h"

namespace runcell::vmm::kvm::arm64 {

struct Description {
    std::uint64_t memory_size;
    unsigned cpus, gic_version;
    std::size_t devices;
    std::string arguments;
    Extent initrd;  // In the RAM.
};

void write_device_tree(const Description& machine, std::span<std::byte> room);

}  // namespace runcell::vmm::kvm::arm64
