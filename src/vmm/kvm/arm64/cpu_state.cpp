#include "vmm/kvm/arm64/cpu_state.h"

#include "vmm/kvm/arm64/layout.h"
#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm::arm64 {
namespace {

using Value = decltype(CpuState::Register::value);

constexpr std::uint64_t core_register(std::size_t offset) {
    return KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | offset / sizeof(std::uint32_t);
}

constexpr std::uint64_t x0 = core_register(offsetof(kvm_regs, regs.regs)),
                        pc = core_register(offsetof(kvm_regs, regs.pc)),
                        pstate = core_register(offsetof(kvm_regs, regs.pstate)),
                        kernel_tables = ARM64_SYS_REG(3, 0, 2, 0, 1);

Value get(const Fd& vcpu, std::uint64_t name) {
    Value value{};
    const kvm_one_reg request{name, reinterpret_cast<std::uintptr_t>(value.data())};
    control(vcpu, KVM_GET_ONE_REG, &request, "read a vCPU's register");
    return value;
}

int set(const Fd& vcpu, std::uint64_t name, const Value& value) {
    const kvm_one_reg request{name, reinterpret_cast<std::uintptr_t>(value.data())};
    return ::ioctl(vcpu.get(), KVM_SET_ONE_REG, &request);
}

std::uint32_t power_state(const Fd& vcpu) {
    kvm_mp_state state{};
    control(vcpu, KVM_GET_MP_STATE, &state, "ask whether a vCPU is on");
    return state.mp_state;
}

// The count comes first.
std::vector<std::uint64_t> list_registers(const Fd& vcpu) {
    constexpr unsigned long request = with_size(KVM_GET_REG_LIST, sizeof(std::uint64_t));
    std::uint64_t count = 0;
    ::ioctl(vcpu.get(), request, &count);  // It fails, and says how many there are.
    std::vector<std::uint64_t> list(count + 1, count);
    control(vcpu, request, list.data(), "list a vCPU's registers");
    list.erase(list.begin());
    return list;
}

// Through the kernel's tables: four levels, of 4 KiB.
std::uint64_t physical_address(std::uint64_t address, std::uint64_t entry,
                               const virtio::GuestMemory& memory) {
    constexpr std::uint64_t address_bits = 0xfffffffff000, is_table = 2;
    for (unsigned shift = 39;; shift -= 9) {
        const std::uint64_t place = (entry & address_bits) + (address >> shift) % 512 * sizeof entry;
        virtio::copy_once(&entry, memory.slice(place, sizeof entry).data(), sizeof entry);
        if (shift == 12 || (entry & is_table) == 0)
            return (entry & address_bits) + address % (std::uint64_t{1} << shift);
    }
}

}  // namespace

void initialize_vcpu(const Fd& vm, const Fd& vcpu, bool is_first) {
    kvm_vcpu_init request{};
    control(vm, KVM_ARM_PREFERRED_TARGET, &request, "ask for the kind of vCPU");
    request.features[0] = 1U << KVM_ARM_VCPU_PSCI_0_2 | (is_first ? 0 : 1U << KVM_ARM_VCPU_POWER_OFF);
    control(vcpu, KVM_ARM_VCPU_INIT, &request, "initialize a vCPU");
}

void jump_to(const Fd& vcpu, std::uint64_t entry, std::uint64_t device_tree) {
    check(set(vcpu, pc, {entry}), "set a vCPU's registers");
    check(set(vcpu, x0, {device_tree}), "set a vCPU's registers");
}

// KVM has no state for a vCPU that waits. But one that it has stopped at a WFI stands there, or just after.
bool is_idle(const Fd& vcpu, const virtio::GuestMemory& memory) {
    if (power_state(vcpu) == KVM_MP_STATE_STOPPED) return true;
    if ((get(vcpu, pstate)[0] & PSR_MODE_MASK) != PSR_MODE_EL1h) return false;
    constexpr std::uint32_t wait_for_interrupt = 0xd503207f;
    const std::uint64_t here = get(vcpu, pc)[0], tables = get(vcpu, kernel_tables)[0];
    if (here == ram_address) return false;                       // It has not begun.
    const bool is_mapped = static_cast<std::int64_t>(here) < 0;  // Until then, a kernel runs where it lies.
    for (const std::uint64_t address : {here - sizeof wait_for_interrupt, here}) {
        std::uint32_t instruction = 0;
        virtio::copy_once(
            &instruction,
            memory.slice(is_mapped ? physical_address(address, tables, memory) : address, sizeof instruction)
                .data(),
            sizeof instruction);
        if (instruction == wait_for_interrupt) return true;
    }
    return false;
}

CpuState CpuState::capture(const Fd& vcpu) {
    CpuState state{power_state(vcpu), {}};
    for (const std::uint64_t name : list_registers(vcpu)) {
        // Before Linux 6.3, the caches' sizes are those of whichever host CPU asks.
        if ((name & KVM_REG_ARM_COPROC_MASK) != KVM_REG_ARM_DEMUX)
            state.registers.push_back({name, get(vcpu, name)});
    }
    return state;
}

// KVM refuses a register that names another model of processor, or a feature that this one lacks.
void CpuState::restore(const Fd& vcpu) const {
    for (const auto& [name, value] : registers) {
        if ((name & KVM_REG_SIZE_MASK) > KVM_REG_SIZE_U128) fail("a register is too wide");
        if (set(vcpu, name, value) < 0)
            fail(
                "this host's CPU is of another model, or lacks a feature: KVM refuses {:#x} for register "
                "{:#x}",
                value[0], name);
    }
    const kvm_mp_state state{power};
    control(vcpu, KVM_SET_MP_STATE, &state, "set whether a vCPU is on");
}

}  // namespace runcell::vmm::kvm::arm64
