// XXH3 in AVX2. The library that distributions ship has only SSE2, and a restore waits for every page's
// checksum.
#pragma once

#include <cstddef>
#include <cstdint>

namespace runcell::vmm::kvm::x86 {

inline bool host_has_avx2() {
    return __builtin_cpu_supports("avx2");
}

std::uint64_t checksum_with_avx2(const void* bytes, std::size_t size);

}  // namespace runcell::vmm::kvm::x86
