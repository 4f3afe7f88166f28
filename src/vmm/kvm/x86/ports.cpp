#include "vmm/kvm/x86/ports.h"

#include <linux/kvm.h>
#include <linux/serial_reg.h>

namespace runcell::vmm::kvm::x86 {
namespace {

constexpr std::uint16_t serial = 0x3f8;
constexpr std::uint16_t keyboard_command = 0x64;
constexpr std::uint16_t cmos_data = 0x71;
constexpr std::uint16_t reset_control = 0xcf9;

constexpr std::uint8_t keyboard_pulse_reset = 0xfe;
constexpr std::uint8_t reset_cpu = 0x04;
constexpr std::uint8_t nothing_there = 0xff;

}  // namespace

// Every port here is one byte wide. A string instruction repeats the access `count` times.
void Ports::handle(kvm_run& run) {
    std::uint8_t* data = reinterpret_cast<std::uint8_t*>(&run) + run.io.data_offset;
    for (std::uint32_t repeat = 0; repeat < run.io.count; ++repeat, data += run.io.size) {
        if (run.io.direction == KVM_EXIT_IO_IN) {
            std::fill_n(data, run.io.size, run.io.size == 1 ? read(run.io.port) : nothing_there);
        } else if (run.io.size == 1) {
            write(run.io.port, *data);
        }
    }
}

std::uint8_t Ports::read(std::uint16_t port) const {
    switch (port) {
    case serial + UART_LCR:
        return line_control_;
    case serial + UART_LSR:
        return UART_LSR_THRE | UART_LSR_TEMT;
    case cmos_data:
        return 0;  // All ones would mean that the clock is being updated, and Linux would wait.
    default:
        return nothing_there;
    }
}

void Ports::write(std::uint16_t port, std::uint8_t value) {
    if (port == serial + UART_TX) {
        const bool sets_the_speed = (line_control_ & UART_LCR_DLAB) != 0;
        const auto character = static_cast<char>(value);
        if (!sets_the_speed && character != '\r') console_.append({&character, 1});
    } else if (port == serial + UART_LCR) {
        line_control_ = value;
    } else if ((port == keyboard_command && value == keyboard_pulse_reset) ||
               (port == reset_control && (value & reset_cpu) != 0)) {
        fail("the guest reset the machine");
    }
}

void Ports::persist(Archive& archive) {
    std::uint8_t line_control = line_control_;
    archive(line_control);
    line_control_ = line_control;
}

}  // namespace runcell::vmm::kvm::x86
