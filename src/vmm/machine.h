// A virtual machine, whichever accelerator runs it. Its life has three steps: the constructor
// acquires everything from the host, the owner confines the process, and start() runs the guest.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/event_loop.h"
#include "base/fd.h"

namespace runcell::virtio {
class Device;
}

namespace runcell::vmm {

struct MachineConfig {
    std::string kernel;  // On x86-64, an ELF vmlinux with a PVH entry. On arm64, an Image.
    std::string initrd;
    std::uint64_t memory_bytes = 0;
    unsigned cpus = 1;
    // The kernel boots with one vCPU and little memory, and takes more as it needs it, up to those two.
    bool grows = false;
    std::vector<virtio::Device*> devices;  // They outlive the machine. It adds a balloon of its own.

    // Runs first on each vCPU thread, before any guest instruction.
    std::function<void()> confine_vcpu_thread = [] {};

    // Runs once, on the event loop, if the guest resets, powers off or breaks the machine.
    std::function<void(const std::string& reason)> on_stop;

    std::string more_arguments;  // For the kernel, each after a space.
};

class Machine {
public:
    virtual ~Machine() = default;

    // Opens nothing and starts no process.
    virtual void start() = 0;

    // The last few KiB that the guest wrote to its console, unescaped.
    virtual std::string console_tail() = 0;

    // How much of its RAM the host counts as files in a tmpfs. Any thread may ask.
    virtual std::uint64_t ram_in_tmpfs() const { return 0; }
};

}  // namespace runcell::vmm
