// What both accelerators need to know of a machine that grows. firmware/patches/growth-*.patch have the
// guest's side.
#pragma once

#include <cstdint>
#include <string>

#include "base/units.h"

namespace runcell::vmm {

inline constexpr unsigned most_cpus = 255;  // What an MP table can list.
inline constexpr std::uint64_t most_usable_memory = 984 * (mebibyte << 10);

// Holds the kernel, what it keeps for each possible CPU, and a small workload.
std::uint64_t boot_memory(unsigned cpus);

// The RAM that leaves this much for use, beside the kernel and its record of each page.
std::uint64_t memory_to_provide(std::uint64_t usable, unsigned cpus);

// Starts with a space. It follows the host's policy on huge pages, so a saved boot is good only while it
// holds.
std::string growth_arguments();

}  // namespace runcell::vmm
