// Model-specific registers.
#pragma once

#include <linux/kvm.h>

#include <cstdint>
#include <span>
#include <vector>

#include "base/fd.h"

namespace runcell::vmm::kvm::x86 {

namespace msr {
inline constexpr std::uint32_t tsc = 0x10;
inline constexpr std::uint32_t arch_capabilities = 0x10a;
inline constexpr std::uint32_t misc_enable = 0x1a0;
inline constexpr std::uint32_t default_memory_type = 0x2ff;
inline constexpr std::uint32_t tsc_deadline = 0x6e0;
}  // namespace msr

using Msrs = std::vector<kvm_msr_entry>;

// Those that make up a vCPU's state, in an order in which they can be restored.
std::vector<std::uint32_t> saved_msr_indexes(const Fd& kvm);

// Those that describe the host's CPU: its microcode, and the flaws that a guest must work around.
Msrs feature_msrs(const Fd& kvm);

// A guest chooses its mitigations once, at boot. Throws if those chosen for `seen` are too few for `offered`.
void check_no_new_flaws(const Msrs& offered, const Msrs& seen);

Msrs get_msrs(const Fd& vcpu, std::span<const std::uint32_t> indexes);  // Less any that this vCPU lacks.
void set_msrs(const Fd& vcpu, std::span<const kvm_msr_entry> msrs);

}  // namespace runcell::vmm::kvm::x86
