#pragma once

#include "virtio/guest_memory.h"

namespace runcell::vmm::kvm::x86 {

// Describes the vCPUs and the interrupt lines, as Intel's MultiProcessor Specification 1.4 has it.
void write_mp_table(const virtio::GuestMemory& memory, unsigned cpus);

}  // namespace runcell::vmm::kvm::x86
