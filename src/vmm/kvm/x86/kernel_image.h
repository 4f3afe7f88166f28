#pragma once

#include <cstdint>

#include "base/fd.h"
#include "virtio/guest_memory.h"

namespace runcell::vmm::kvm::x86 {

struct LoadedKernel {
    std::uint32_t entry;  // The 32-bit PVH entry point.
    std::uint64_t end;    // The first address above the kernel.
};

bool has_growth_note(const Fd& file);  // See firmware/patches/growth-base.patch.

// Reads an ELF vmlinux to its physical addresses, in memory that is still all zeros.
LoadedKernel load_kernel_image(const Fd& file, const virtio::GuestMemory& memory);

}  // namespace runcell::vmm::kvm::x86
