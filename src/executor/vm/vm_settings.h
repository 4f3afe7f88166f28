// The operator's choices for VMs. Nothing in a bundle or an image can change them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/field.h"
#include "base/units.h"
#include "vmm/growth.h"

namespace runcell::executor::vm {

enum class Accelerator { kvm, software };

inline constexpr Named<Accelerator> accelerators[] = {{"kvm", Accelerator::kvm},
                                                      {"software", Accelerator::software}};

inline std::string_view name_of(Accelerator accelerator) {
    return accelerators[static_cast<int>(accelerator)].name;
}

void require_checkpoints(Accelerator accelerator);

struct VmSettings {
    std::optional<Accelerator> accelerator;  // The best that works, if absent.
    bool cold_boot = false;
    std::string cache;
    std::string kernel;
    std::string initrd;
    bool other_firmware = false;  // The operator has named either.

    // What a container sees unless its limits need more. If absent, the host's.
    std::optional<std::uint64_t> memory_mib;
    std::optional<unsigned> cpus;

    std::uint64_t max_memory_mib = 1 << 20;
    unsigned max_cpus = vmm::most_cpus;

    // How long a guest may take to boot, or to answer a request.
    std::chrono::seconds guest_timeout{30};
};

void check_firmware(const VmSettings& settings);
bool kernel_can_grow(const VmSettings& settings);

// Empty for runcell's own, of any release: each can run the guests of those before it.
std::string name_firmware(const VmSettings& settings);

// The chosen one, or kvm where it works, or else software with a warning.
Accelerator choose_accelerator(const VmSettings& settings);

}  // namespace runcell::executor::vm
