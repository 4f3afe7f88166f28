// All that a machine needs to know of the host's kind of processor. x86/ and arm64/ each implement it.
#pragma once

#include <memory>

#include "base/archive.h"
#include "vmm/console_tail.h"
#include "vmm/kvm/vm.h"
#include "vmm/machine.h"

namespace runcell::vmm::kvm::arch {

struct Capability {
    unsigned long number;
    std::string_view name;
};

std::span<const Capability> required_capabilities();
bool host_has_virtualization();
extern const std::string_view lack_of_virtualization;  // With the cure.
extern const std::string_view lack_of_driver;          // The cure.

// What a guest finds in its processor, as a checkpoint stores it; and whether this host offers all of that.
std::string describe_processor(const Fd& kvm);
void check_processor(const Fd& kvm, const std::string& description);
std::string describe_mitigations(const Fd& kvm);  // The flaws that the processor says it is free of.

std::uint64_t checksum(std::span<const std::byte> bytes);  // XXH3, in the widest vectors that there are.

bool kernel_can_grow(const Fd& kernel);

// Each starts with a space.
extern const std::string_view kernel_arguments;
extern const std::string_view growth_arguments;

// How QEMU plays such a machine, for the software accelerator.
struct Emulation {
    const char *program, *package;
    const char *machine, *cpu;
    std::uint64_t memory_lost;  // To a guest that grows, by where QEMU puts its initrd.
};

extern const Emulation emulation;
std::string emulated_kernel_arguments();  // Starts with a space.

Fd create_vm(const Fd& kvm, const virtio::GuestMemory& memory);
void check_memory_size(std::uint64_t size);
virtio::GuestMemory place_memory(std::span<std::byte> ram);

// Each device has a page of registers and an interrupt line, counted from these.
struct VirtioLayout {
    static constexpr std::size_t stride = 4096;

    std::uint64_t address;
    unsigned first_line;
    std::size_t most_devices;

    std::uint64_t address_of(std::size_t index) const { return address + index * stride; }
    unsigned line_of(std::size_t index) const { return first_line + static_cast<unsigned>(index); }
};

extern const VirtioLayout virtio_layout;

// These two spare the guest what exits they can: for reading the pages, and for kicking a device's queues.
void expose_registers(Vm& vm, std::span<std::byte> pages);
void forward_kicks(Vm& vm, std::size_t index, const std::vector<Fd>& kicks, std::span<std::byte> page);

extern const std::uint64_t growth_doorbell_address;

// The machine apart from its memory and its virtio devices.
class Platform {
public:
    Platform(const Fd& kvm, Vm& vm, const virtio::GuestMemory& memory, ConsoleTail& console);
    ~Platform();

    void create_interrupt_controllers();

    // Makes the first vCPU. The kernel is told of this memory only.
    void boot(const Fd& kvm, const virtio::GuestMemory& memory, const MachineConfig& config,
              const std::string& arguments, std::size_t devices);
    void add_vcpu();                               // It waits for the guest to wake it.
    [[nodiscard]] bool handle_exit(kvm_run& run);  // On any vCPU's thread. False if it is for no device here.
    bool is_idle(const Vcpu& paused) const;

    void save(Archive& archive);
    void restore(Archive& archive);  // It takes all that is left, and makes the vCPUs that were saved.

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace runcell::vmm::kvm::arch
