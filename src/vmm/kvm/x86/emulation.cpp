#include "vmm/kvm/arch.h"
#include "vmm/kvm/x86/tsc_rate.h"

namespace runcell::vmm::kvm::arch {

const Emulation emulation{
    .program = "qemu-system-x86_64",
    .package = "qemu-system-x86",
    .machine = "microvm,acpi=off,rtc=on",
    // Less what is slow to emulate (with ERMS, the guest copies a byte at a time) or of no use to a
    // container.
    .cpu = "max,erms=off,la57=off,mpx=off,svm=off",
    .memory_lost = 0,
};

std::string emulated_kernel_arguments() {
    constexpr unsigned guest_ticks_per_second = 250;  // CONFIG_HZ.
    constexpr unsigned apic_ticks_per_second = 1'000'000'000;

    // The guest would time these against the emulated PIT, which goes wrong when the host is busy.
    const std::uint64_t khz = x86::measure_tsc_khz();
    std::string arguments = format(" tsc_early_khz={} lpj={}", khz, khz * 1000 / guest_ticks_per_second);
    arguments += format(" lapic_timer_period={}", apic_ticks_per_second / guest_ticks_per_second);

    // Removing a lone processor's lock prefixes rewrites thousands of instructions, which is slow to emulate.
    arguments += " noreplace-smp";

    // QEMU 7.2 can leave rubbish in the flags after cmpxchg16b, and a kernel that is interrupted just then
    // crashes. Programs still find the instruction through CPUID.
    return arguments + " clearcpuid=cx16";
}

}  // namespace runcell::vmm::kvm::arch
