// The software accelerator: QEMU emulates the processors, and our devices serve it over vhost-user.
#pragma once

#include <memory>

#include "vmm/machine.h"

namespace runcell::vmm::qemu {

std::string find_qemu();

// Returns once QEMU is loaded and confined. It forks, so call it before any thread starts. The machine needs
// a device besides its network, and has no vCPU thread in this process to confine.
std::unique_ptr<Machine> launch(const MachineConfig& config, EventLoop& loop);

}  // namespace runcell::vmm::qemu
