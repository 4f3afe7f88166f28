#include "vmm/kvm/x86/chipset.h"

#include "vmm/kvm/control.h"
#include "vmm/kvm/x86/layout.h"

namespace runcell::vmm::kvm::x86 {

void create_chipset(const Fd& vm) {
    // Older Intel CPUs need these to run a guest that has not turned paging on.
    control(vm, KVM_SET_IDENTITY_MAP_ADDR, &identity_map_address, "place the identity map");
    control(vm, KVM_SET_TSS_ADDR, tss_address, "place the task state segment");

    // AMD has four counters that CPUID cannot hide.
    if ((capability(vm, KVM_CAP_PMU_CAPABILITY) & KVM_PMU_CAP_DISABLE) != 0) {
        const kvm_enable_cap request{.cap = KVM_CAP_PMU_CAPABILITY, .args = {KVM_PMU_CAP_DISABLE}};
        control(vm, KVM_ENABLE_CAP, &request, "turn off performance counters");
    }
    control(vm, KVM_CREATE_IRQCHIP, 0, "create the interrupt controllers");
}

ChipsetState ChipsetState::capture(const Fd& vm) {
    ChipsetState state;
    for (std::uint32_t id = 0; id < KVM_NR_IRQCHIPS; ++id) {
        state.controllers_[id].chip_id = id;
        control(vm, KVM_GET_IRQCHIP, &state.controllers_[id], "get an interrupt controller");
    }
    kvm_clock_data clock{};
    control(vm, KVM_GET_CLOCK, &clock, "get the guest's clock");
    state.nanoseconds_ = clock.clock;
    return state;
}

void ChipsetState::restore(const Fd& vm) const {
    for (const kvm_irqchip& controller : controllers_) {
        control(vm, KVM_SET_IRQCHIP, &controller, "set an interrupt controller");
    }
    const kvm_clock_data clock{.clock = nanoseconds_};
    control(vm, KVM_SET_CLOCK, &clock, "set the guest's clock");
}

void ChipsetState::persist(Archive& archive) {
    archive.raw(controllers_, sizeof controllers_);
    archive(nanoseconds_);
}

}  // namespace runcell::vmm::kvm::x86
