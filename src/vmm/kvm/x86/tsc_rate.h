#pragma once

#include <cstdint>

namespace runcell::vmm::kvm::x86 {

// The rate of the host's time-stamp counter, which an emulated guest reads as its own. Takes 5 ms.
std::uint64_t measure_tsc_khz();

}  // namespace runcell::vmm::kvm::x86
