#include "vmm/kvm/x86/avx2_checksum.h"

#include <immintrin.h>

// Only what lies between the pragmas may need AVX2. All that the header defines there is private to this
// file.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2")
#pragma GCC optimize("unroll-loops")
#endif

#define XXH_INLINE_ALL
#define XXH_VECTOR XXH_AVX2
#include <xxhash.h>

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace runcell::vmm::kvm::x86 {

std::uint64_t checksum_with_avx2(const void* bytes, std::size_t size) {
    return XXH3_64bits(bytes, size);
}

}  // namespace runcell::vmm::kvm::x86
