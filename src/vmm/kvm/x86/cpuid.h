// What the CPUID instruction tells the guest.
#pragma once

#include <linux/kvm.h>

#include <vector>

#include "base/fd.h"
#include "virtio/guest_memory.h"

namespace runcell::vmm::kvm::x86 {

using Cpuid = std::vector<kvm_cpuid_entry2>;

bool host_has_vmx_or_svm();

Cpuid supported_cpuid(const Fd& kvm);

// One core of a single package without SMT. It has no virtualization, performance counters or AMX.
Cpuid guest_cpuid(Cpuid supported, unsigned index, unsigned cpus);

kvm_cpuid_entry2 find_leaf(const Cpuid& cpuid, std::uint32_t leaf);  // Subleaf 0; zeros if it is absent.
bool is_amd(const Cpuid& cpuid);
void check_addressable(const Cpuid& cpuid, const virtio::GuestMemory& memory);

// Throws if a guest that has seen `seen` could not go on with `offered`.
void check_covers(const Cpuid& offered, Cpuid seen);

Cpuid get_cpuid(const Fd& vcpu);
void set_cpuid(const Fd& vcpu, const Cpuid& cpuid);

}  // namespace runcell::vmm::kvm::x86
