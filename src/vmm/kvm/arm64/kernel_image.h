// Linux's Image, as its Documentation/arch/arm64/booting.rst describes it.
#pragma once

#include <cstddef>
#include <span>

#include "base/extent.h"
#include "base/fd.h"

namespace runcell::vmm::kvm::arm64 {

// Says what part of the memory it takes. It is entered at the start of that.
Extent load_kernel_image(const Fd& file, std::span<std::byte> memory);

bool has_growth_note(const Fd& file);

}  // namespace runcell::vmm::kvm::arm64
