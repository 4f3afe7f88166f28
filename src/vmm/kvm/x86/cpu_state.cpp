#include "vmm/kvm/x86/cpu_state.h"

#include <asm/processor-flags.h>

#include <algorithm>

#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm::x86 {
namespace {

constexpr std::uint8_t code_segment = 0xb;
constexpr std::uint8_t data_segment = 0x3;
constexpr std::uint8_t task_segment = 0x9;
constexpr std::uint8_t task_is_busy = 0x2;

// Before Linux 6.7, KVM takes a TSC that is set to within a second of a new vCPU's as a request to keep
// the latter. A guest whose TSC starts far from zero is never restored to such a value.
constexpr std::uint64_t first_tsc = 1ULL << 36;

constexpr std::size_t classic_xsave_size = sizeof(kvm_xsave::region);

constexpr std::uint64_t fast_strings = 1;
constexpr std::uint64_t no_branch_trace_or_sampling = 3 << 11;
constexpr std::uint64_t write_back_by_default = 1 << 11 | 6;

// The guest sets XCR0 itself, but on a host that QEMU emulates KVM does not see it do so. There, this
// must be the value that the guest will choose.
void enable_vector_state(const Fd& vcpu, const Cpuid& cpuid) {
    constexpr std::uint32_t xsave_leaf = 0xd;
    constexpr std::uint32_t protection_keys = 1 << 9;  // Our kernel is built without them.
    const std::uint32_t components = find_leaf(cpuid, xsave_leaf).eax & ~protection_keys;
    if (components == 0) return;
    const kvm_xcrs registers{.nr_xcrs = 1, .xcrs = {{.xcr = 0, .value = components}}};
    control(vcpu, KVM_SET_XCRS, &registers, "enable a vCPU's vector registers");
}

kvm_segment flat_segment(std::uint16_t selector, std::uint8_t type) {
    return {.limit = UINT32_MAX, .selector = selector, .type = type, .present = 1, .db = 1, .s = 1, .g = 1};
}

std::size_t xsave_size(const Fd& vm) {
    return std::max<std::size_t>(capability(vm, KVM_CAP_XSAVE2), classic_xsave_size);
}

std::uint32_t get_tsc_khz(const Fd& vcpu) {
    return control(vcpu, KVM_GET_TSC_KHZ, 0, "get a vCPU's frequency");
}

void set_tsc_khz(const Fd& vcpu, std::uint32_t khz) {
    control(vcpu, KVM_SET_TSC_KHZ, static_cast<unsigned long>(khz), "set a vCPU's frequency");
}

}  // namespace

void power_on(const Fd& vcpu, const Cpuid& cpuid) {
    set_cpuid(vcpu, cpuid);
    const kvm_msr_entry msrs[] = {
        {.index = msr::misc_enable, .data = fast_strings | no_branch_trace_or_sampling},
        {.index = msr::default_memory_type, .data = write_back_by_default},
    };
    set_msrs(vcpu, msrs);
    enable_vector_state(vcpu, cpuid);

    // KVM maps APIC ids to vCPUs before it lists a new one, and would drop the signal that wakes it.
    kvm_lapic_state apic{};
    control(vcpu, KVM_GET_LAPIC, &apic, "get a vCPU's APIC");
    control(vcpu, KVM_SET_LAPIC, &apic, "set a vCPU's APIC");
}

void jump_to(const Fd& vcpu, const EntryPoint& entry) {
    const kvm_msr_entry tsc{.index = msr::tsc, .data = first_tsc};
    set_msrs(vcpu, std::span(&tsc, 1));

    kvm_sregs system{};
    control(vcpu, KVM_GET_SREGS, &system, "get a vCPU's system registers");
    system.cs = flat_segment(0x08, code_segment);
    system.ds = system.es = system.fs = system.gs = system.ss = flat_segment(0x10, data_segment);
    system.tr = {.limit = 0x67, .selector = 0x18, .type = task_segment | task_is_busy, .present = 1};
    system.cr0 = X86_CR0_PE | X86_CR0_ET;
    control(vcpu, KVM_SET_SREGS, &system, "set a vCPU's system registers");

    const kvm_regs general{.rbx = entry.start_info, .rip = entry.address, .rflags = X86_EFLAGS_FIXED};
    control(vcpu, KVM_SET_REGS, &general, "set a vCPU's registers");
}

CpuState CpuState::capture(const Fd& vm, const Fd& vcpu, std::span<const std::uint32_t> msr_indexes) {
    CpuState state;
    // First, since it makes the vCPU act on any start-up signal, which changes the rest.
    control(vcpu, KVM_GET_MP_STATE, &state.run_state_, "get a vCPU's run state");
    state.cpuid_ = get_cpuid(vcpu);
    state.tsc_khz_ = get_tsc_khz(vcpu);
    control(vcpu, KVM_GET_REGS, &state.general_, "get a vCPU's registers");
    control(vcpu, KVM_GET_SREGS, &state.system_, "get a vCPU's system registers");
    state.xsave_.resize(xsave_size(vm));
    const unsigned long get_xsave = state.xsave_.size() > classic_xsave_size ? KVM_GET_XSAVE2 : KVM_GET_XSAVE;
    control(vcpu, with_size(get_xsave, classic_xsave_size), state.xsave_.data(),
            "get a vCPU's vector registers");
    control(vcpu, KVM_GET_XCRS, &state.extended_control_, "get a vCPU's XCR0");
    control(vcpu, KVM_GET_DEBUGREGS, &state.debug_, "get a vCPU's debug registers");
    // The deadline before the APIC, so that a timer which expires in between is not lost.
    state.msrs_ = get_msrs(vcpu, msr_indexes);
    control(vcpu, KVM_GET_LAPIC, &state.apic_, "get a vCPU's APIC");
    control(vcpu, KVM_GET_VCPU_EVENTS, &state.events_, "get a vCPU's pending events");

    // KVM always reports the task as busy, and Intel insists on that. AMD does not care, but where QEMU
    // emulates it, a busy task loses its I/O permissions.
    if (is_amd(state.cpuid_)) state.system_.tr.type &= static_cast<std::uint8_t>(~task_is_busy);
    return state;
}

void CpuState::restore(const Fd& vm, const Fd& vcpu) const {
    if (xsave_.size() != xsave_size(vm)) fail("its vector registers are not the size of this host's");
    set_cpuid(vcpu, cpuid_);
    // A new vCPU has this host's value, and KVM would accept any other.
    check_no_new_flaws(get_msrs(vcpu, std::span(&msr::arch_capabilities, 1)), msrs_);
    if (!has_frequency_of(vcpu)) set_tsc_khz(vcpu, tsc_khz_);
    control(vcpu, KVM_SET_MP_STATE, &run_state_, "set a vCPU's run state");
    control(vcpu, KVM_SET_REGS, &general_, "set a vCPU's registers");
    control(vcpu, KVM_SET_SREGS, &system_, "set a vCPU's system registers");
    control(vcpu, with_size(KVM_SET_XSAVE, classic_xsave_size), xsave_.data(),
            "set a vCPU's vector registers");
    control(vcpu, KVM_SET_XCRS, &extended_control_, "set a vCPU's XCR0");
    control(vcpu, KVM_SET_DEBUGREGS, &debug_, "set a vCPU's debug registers");
    // The APIC before the deadline, which KVM drops unless the timer is in that mode.
    control(vcpu, KVM_SET_LAPIC, &apic_, "set a vCPU's APIC");
    set_msrs(vcpu, msrs_);
    control(vcpu, KVM_SET_VCPU_EVENTS, &events_, "set a vCPU's pending events");
}

void CpuState::restore_clock(const Fd& vcpu) const {
    set_tsc_khz(vcpu, tsc_khz_);
    const auto tsc = std::ranges::find(msrs_, msr::tsc, &kvm_msr_entry::index);
    if (tsc != msrs_.end()) set_msrs(vcpu, std::span(tsc, 1));
}

// The host measures its frequency anew at each boot, and gets a slightly different one.
bool CpuState::has_frequency_of(const Fd& vcpu) const {
    return get_tsc_khz(vcpu) == tsc_khz_;
}

void CpuState::persist(Archive& archive) {
    archive(cpuid_, tsc_khz_, run_state_, general_, system_, xsave_, extended_control_, debug_, apic_, msrs_,
            events_);
}

}  // namespace runcell::vmm::kvm::x86
