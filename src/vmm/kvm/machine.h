// A machine on KVM, booted cold or restored.
//
// It works only in the process that constructed it, since KVM ties a VM to one address space. That
// process may fork before start(); the child gets the descriptors, but none of the machine's memory.
// Every method is for the event loop's thread.
//
// There is no ACPI, so a guest ends by rebooting or by a panic. One that powers off may merely halt.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "virtio/balloon_device.h"
#include "vmm/console_tail.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/extents.h"
#include "vmm/kvm/growth_doorbell.h"
#include "vmm/kvm/mmio_bus.h"
#include "vmm/kvm/touched_pages.h"
#include "vmm/kvm/vcpu_threads.h"
#include "vmm/kvm/vm.h"
#include "vmm/machine.h"

namespace runcell::vmm::kvm {

// Checkpoints hold the state, so its encoding is a stored format.
struct SavedMachine {
    Mapping memory;             // With room to grow.
    std::uint64_t memory_size;  // What the guest has taken of it.
    MemoryOrigin origin;
    std::string state;
    TouchedPages expected;
};

class Machine final : public vmm::Machine {
public:
    Machine(const MachineConfig& config, EventLoop& loop);

    // Continues from what was saved on a host with no feature that this one lacks. The most vCPUs must be as
    // many, and its devices among the config's; the kernel and the initrd are not read. The guest's clocks go
    // on from where they stood, and so does its random number generator: its init must renew both.
    Machine(const MachineConfig& config, EventLoop& loop, SavedMachine saved);

    ~Machine() override;

    void start() override;
    std::string console_tail() override { return console_.text(); }

    // Calls `keep` while the vCPUs and devices stand still. The guest goes on, even if this throws.
    using Sink =
        std::function<void(std::span<const std::byte> memory, const Extents& data, std::string state)>;
    void save(const Sink& keep);

    // The same, but only if every vCPU is halted. If not, let the loop run for a moment and ask again.
    [[nodiscard]] bool save_if_idle(const Sink& keep);

    // KVM sleeps for about 10 ms in whichever process drops the last reference to a VM. These descriptors
    // are references, and so are our mappings of the vCPUs: whoever takes over that wait must keep its
    // copies until this object, or this process, is gone.
    std::vector<int> descriptors() const;

    // The exits that reached this process. KVM handles the others itself.
    std::uint64_t exits() const { return threads_.exits(); }

private:
    Machine(const MachineConfig& config, EventLoop& loop, Mapping memory, std::uint64_t memory_size,
            MemoryOrigin origin);

    void restore(std::string_view state);
    void bring_in(const TouchedPages& pages);
    void save_paused(const Sink& keep);
    void handle_exit(kvm_run& run);
    void grow();

    Fd kvm_;  // Only while the machine is being made.
    const Mapping ram_;
    const MemoryOrigin origin_;
    const virtio::GuestMemory memory_;
    GrowthDoorbell doorbell_;
    Vm vm_;
    ConsoleTail console_;
    arch::Platform platform_;
    virtio::BalloonDevice balloon_;
    VcpuThreads threads_;  // Outlives the bus, whose devices report their faults to it.
    MmioBus bus_;
};

}  // namespace runcell::vmm::kvm
