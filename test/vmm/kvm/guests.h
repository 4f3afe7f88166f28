// Kernels of a few instructions. Each processor's folder has its own.
#pragma once

#include <string>

namespace runcell::test::guests {

// Prints "a", waits until the first device's configuration is not zero, then prints "b" from a register
// and "c" from memory, and resets the machine.
std::string wait_for_device();

// Starts the first device with no queues, and resets it, for ever.
std::string start_device_without_queues();

// Asks for 2 vCPUs and 256 MiB, prints "a" from near the end of that, and asks for 5 vCPUs.
std::string grow();

std::string halt();

}  // namespace runcell::test::guests
