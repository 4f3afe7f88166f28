// What KVM emulates for the whole machine: the interrupt controllers and the paravirtual clock.
#pragma once

#include <linux/kvm.h>

#include <cstdint>

#include "base/archive.h"
#include "base/fd.h"

namespace runcell::vmm::kvm::x86 {

// Before any vCPU. There is no PIT: Linux can do without, and it doubles the time to destroy a VM.
void create_chipset(const Fd& vm);

class ChipsetState {
public:
    static ChipsetState capture(const Fd& vm);
    void restore(const Fd& vm) const;  // After the vCPUs, to which it may deliver an interrupt.
    void persist(Archive& archive);

private:
    kvm_irqchip controllers_[KVM_NR_IRQCHIPS] = {};
    std::uint64_t nanoseconds_ = 0;
};

}  // namespace runcell::vmm::kvm::x86
