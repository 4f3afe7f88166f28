// A host may have cores of unlike models, and moves a vCPU among them. The guest must work round the faults
// of each, which firmware/patches/unlike-cores.patch lets it do.
#pragma once

#include <string>

namespace runcell::vmm::kvm::arm64 {

// The kernel's argument that lists them, after a space. Empty if they are all alike.
std::string name_host_models(const std::string& cpus_folder = "/sys/devices/system/cpu");

}  // namespace runcell::vmm::kvm::arm64
