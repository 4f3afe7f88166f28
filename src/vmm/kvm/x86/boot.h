// Xen's PVH boot protocol, by which Linux starts in 32-bit mode with no firmware.
#pragma once

#include <cstdint>
#include <string>

#include "virtio/guest_memory.h"

namespace runcell::vmm::kvm::x86 {

struct BootRequest {
    std::string kernel;
    std::string initrd;  // Empty for none.
    std::string arguments;
    unsigned cpus = 1;
};

struct EntryPoint {
    std::uint32_t address;
    std::uint32_t start_info;  // The kernel expects it in EBX.
};

// Fills fresh memory with all that Linux needs to start.
EntryPoint load_linux(const virtio::GuestMemory& memory, const BootRequest& request);

}  // namespace runcell::vmm::kvm::x86
