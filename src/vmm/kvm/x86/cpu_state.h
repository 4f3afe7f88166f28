// A vCPU's registers: at a cold start, and saved.
#pragma once

#include <linux/kvm.h>

#include <string>

#include "base/archive.h"
#include "vmm/kvm/x86/boot.h"
#include "vmm/kvm/x86/cpuid.h"
#include "vmm/kvm/x86/msrs.h"

namespace runcell::vmm::kvm::x86 {

// Does for a new vCPU what firmware would. KVM gives it the TSC of those that exist.
void power_on(const Fd& vcpu, const Cpuid& cpuid);

// For the first vCPU. Linux wakes the others.
void jump_to(const Fd& vcpu, const EntryPoint& entry);

// KVM checks these values as it takes them. Their sizes are checked here.
class CpuState {
public:
    static CpuState capture(const Fd& vm, const Fd& vcpu, std::span<const std::uint32_t> msr_indexes);
    void restore(const Fd& vm, const Fd& vcpu) const;  // Into a new vCPU.
    void restore_clock(const Fd& vcpu) const;          // Into one that was not saved.
    bool has_frequency_of(const Fd& vcpu) const;
    const Cpuid& cpuid() const { return cpuid_; }
    void persist(Archive& archive);

private:
    Cpuid cpuid_;
    std::uint32_t tsc_khz_ = 0;
    kvm_mp_state run_state_{};
    kvm_regs general_{};
    kvm_sregs system_{};
    std::string xsave_;
    kvm_xcrs extended_control_{};
    kvm_debugregs debug_{};
    kvm_lapic_state apic_{};
    Msrs msrs_;
    kvm_vcpu_events events_{};
};

}  // namespace runcell::vmm::kvm::x86
