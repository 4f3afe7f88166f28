// Where things are in the guest's physical address space, and how many of them fit.
#pragma once

#include <cstdint>
#include <span>

#include "virtio/guest_memory.h"

namespace runcell::vmm::kvm::x86 {

// The first megabyte.
inline constexpr std::uint64_t boot_data_address = 0x6000;
inline constexpr std::uint64_t conventional_memory_end = 0xa0000;
inline constexpr std::uint64_t mp_table_address = 0xf0000;
inline constexpr std::uint64_t extended_memory_start = 0x100000;

// The hole below 4 GiB. RAM that would lie in it continues above it.
inline constexpr std::uint64_t hole_start = 0xc0000000;
inline constexpr std::uint64_t growth_doorbell_address = 0xcffff000;
inline constexpr std::uint64_t virtio_address = 0xd0000000;
inline constexpr std::uint32_t io_apic_address = 0xfec00000;
inline constexpr std::uint32_t local_apic_address = 0xfee00000;
inline constexpr std::uint64_t identity_map_address = 0xfffbc000;  // One page, for KVM on Intel.
inline constexpr std::uint64_t tss_address = 0xfffbd000;           // Three more.
inline constexpr std::uint64_t hole_end = 0x100000000;

// Without ACPI, Linux gives fixed numbers only to the ISA lines. The lowest have other owners.
inline constexpr unsigned isa_lines = 16;
inline constexpr unsigned first_virtio_line = 5;
inline constexpr std::size_t virtio_limit = isa_lines - first_virtio_line;

inline constexpr std::uint16_t first_doorbell_port = 0x1000;  // Four for each device.

void check_memory_size(std::uint64_t size);

// One region, or one on each side of the hole.
virtio::GuestMemory place_memory(std::span<std::byte> ram);

}  // namespace runcell::vmm::kvm::x86
