// Where things are in the guest's physical address space. The console and the RAM are where QEMU's virt has
// them, so that one set of the kernel's arguments serves both accelerators.
#pragma once

#include <cstddef>
#include <cstdint>

namespace runcell::vmm::kvm::arm64 {

inline constexpr std::uint64_t distributor_address = 0x08000000;
inline constexpr std::uint64_t cpu_interface_address = 0x08010000;  // Of a GICv2.
inline constexpr std::uint64_t console_address = 0x09000000;
inline constexpr std::uint64_t growth_doorbell_address = 0x09010000;
inline constexpr std::uint64_t virtio_address = 0x0a000000;
inline constexpr std::uint64_t redistributors_address = 0x10000000;  // Of a GICv3.
inline constexpr std::uint64_t ram_address = 0x40000000;

inline constexpr unsigned private_interrupts = 32;  // Each vCPU has its own. Those of devices follow.
inline constexpr std::size_t virtio_limit = 8;

// What KVM puts in a vCPU's MPIDR: sixteen to a cluster.
constexpr std::uint32_t affinity_of(std::size_t vcpu) {
    return static_cast<std::uint32_t>(vcpu / 16 << 8 | vcpu % 16);
}

}  // namespace runcell::vmm::kvm::arm64
