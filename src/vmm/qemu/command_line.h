#pragma once

#include <string>
#include <vector>

#include "vmm/machine.h"

namespace runcell::vmm::qemu {

// Where QEMU finds the machine's files, in the root of its jail.
inline constexpr const char* kernel_name = "kernel";
inline constexpr const char* initrd_name = "initrd";
inline constexpr const char* network_socket_name = "network";  // For this one, QEMU takes only a path.

// QEMU's arguments. `sockets` has the vhost-user descriptor of each of the machine's other devices.
std::vector<std::string> command_line(const std::string& program, const MachineConfig& config,
                                      const std::vector<int>& sockets);

}  // namespace runcell::vmm::qemu
