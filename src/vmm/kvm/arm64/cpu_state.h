// A vCPU's registers: at power-on, at the kernel's entry, and as they are saved.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/archive.h"
#include "base/fd.h"
#include "virtio/guest_memory.h"

namespace runcell::vmm::kvm::arm64 {

// With no SVE and no pointer authentication, whose keys the clones of a template would share. All but the
// first are off.
void initialize_vcpu(const Fd& vm, const Fd& vcpu, bool is_first);
void jump_to(const Fd& vcpu, std::uint64_t entry, std::uint64_t device_tree);

// Whether it is off, or its kernel waits for an interrupt.
bool is_idle(const Fd& vcpu, const virtio::GuestMemory& memory);

// It holds the counter, which goes on from where it stood.
struct CpuState {
    struct Register {
        std::uint64_t name;
        std::array<std::uint64_t, 2> value;
    };

    std::uint32_t power = 0;
    std::vector<Register> registers;

    static CpuState capture(const Fd& vcpu);
    void restore(const Fd& vcpu) const;

    void persist(Archive& archive) { archive(power, registers); }
};

}  // namespace runcell::vmm::kvm::arm64
