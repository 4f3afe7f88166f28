// The I/O ports that KVM leaves to us: enough of a serial port to print on, and the reset lines.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/archive.h"
#include "vmm/console_tail.h"

struct kvm_run;

namespace runcell::vmm::kvm::x86 {

// Safe across vCPU threads.
class Ports {
public:
    explicit Ports(ConsoleTail& console) : console_(console) {}

    // For KVM_EXIT_IO.
    void handle(kvm_run& run);

    std::uint8_t read(std::uint16_t port) const;
    void write(std::uint16_t port, std::uint8_t value);  // Throws if the guest asks for a reset.

    void persist(Archive& archive);

private:
    ConsoleTail& console_;
    std::atomic<std::uint8_t> line_control_ = 0;
};

}  // namespace runcell::vmm::kvm::x86
