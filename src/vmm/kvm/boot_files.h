// The files that a machine boots from.
#pragma once

#include <span>
#include <string>

#include "base/extent.h"
#include "base/fd.h"

namespace runcell::vmm::kvm {

Fd open_firmware(const std::string& path);

// Puts it right behind the kernel, where it shares a huge page that the host must clear anyway.
Extent load_initrd(const std::string& path, std::uint64_t kernel_end, std::span<std::byte> memory);

}  // namespace runcell::vmm::kvm
