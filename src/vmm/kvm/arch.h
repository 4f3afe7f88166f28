// All that a KVM machine needs to know of the host's kind of processor. x86/arch.cpp implements it.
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

// What a guest finds in its processor, as a checkpoint stores it; and whether this host offers all of that.
std::string describe_processor(const Fd& kvm);
void check_processor(const Fd& kvm, const std::string& description);
std::string describe_mitigations(const Fd& kvm);  // The flaws that the processor says it is free of.

std::uint64_t checksum(std::span<const std::byte> bytes);  // XXH3, in the widest vectors that there are.

bool kernel_can_grow(const Fd& kernel);

void check_cpu_count(unsigned cpus);
void check_memory_size(std::uint64_t size);
virtio::GuestMemory place_memory(std::span<std::byte> ram);
void create_interrupt_controllers(const Fd& vm);

// Each device has a page of registers, an interrupt line and four ports, counted from these.
struct VirtioLayout {
    std::uint64_t address;
    unsigned first_line;
    std::uint16_t first_doorbell_port;
    std::size_t most_devices;
};

extern const VirtioLayout virtio_layout;
extern const std::uint64_t growth_doorbell_address;

// The machine apart from its memory and its virtio devices.
class Platform {
public:
    Platform(const Fd& kvm, Vm& vm, const virtio::GuestMemory& memory, ConsoleTail& console);
    ~Platform();

    // Makes the first vCPU. The kernel is told of this memory only.
    void boot(const Fd& kvm, const virtio::GuestMemory& memory, const MachineConfig& config,
              const std::string& arguments);
    void add_vcpu();               // It waits for the guest to wake it.
    void handle_io(kvm_run& run);  // On any vCPU's thread.

    void save(Archive& archive);
    void restore(Archive& archive);  // It takes all that is left, and makes the vCPUs that were saved.

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace runcell::vmm::kvm::arch
