#include "vmm/kvm/vm.h"

#include "vmm/kvm/control.h"
#include "vmm/kvm/x86/chipset.h"
#include "vmm/kvm/x86/layout.h"

namespace runcell::vmm::kvm {

Vm::Vm(const Fd& kvm, const virtio::GuestMemory& memory, unsigned cpus)
    : fd_(control(kvm, KVM_CREATE_VM, 0, "create a VM")) {
    if (cpus == 0 || cpus > x86::cpu_limit) fail("a machine has 1 to {} vCPUs, not {}", x86::cpu_limit, cpus);
    for (const auto& [address, bytes] : memory.regions()) add_memory(address, bytes, 0);
    x86::create_chipset(fd_);

    const int shared_size = control(kvm, KVM_GET_VCPU_MMAP_SIZE, 0, "get the size of a vCPU");
    for (unsigned long index = 0; index < cpus; ++index) {
        Fd vcpu(control(fd_, KVM_CREATE_VCPU, index, "create a vCPU"));
        Mapping shared(vcpu, shared_size, "a vCPU");
        vcpus_.push_back({std::move(vcpu), std::move(shared)});
    }
}

void Vm::add_memory(std::uint64_t address, std::span<std::byte> bytes, std::uint32_t flags) {
    const kvm_userspace_memory_region region{
        .slot = next_slot_++,
        .flags = flags,
        .guest_phys_addr = address,
        .memory_size = bytes.size(),
        .userspace_addr = reinterpret_cast<std::uintptr_t>(bytes.data()),
    };
    control(fd_, KVM_SET_USER_MEMORY_REGION, &region, "give the VM memory");
}

void Vm::add_read_only_memory(std::uint64_t address, std::span<std::byte> bytes) {
    add_memory(address, bytes, KVM_MEM_READONLY);
}

void Vm::signal_on_port_write(const Fd& event, std::uint16_t port, std::uint32_t value) {
    const kvm_ioeventfd request{
        .datamatch = value,
        .addr = port,
        .len = sizeof value,
        .fd = event.get(),
        .flags = KVM_IOEVENTFD_FLAG_DATAMATCH | KVM_IOEVENTFD_FLAG_PIO,
    };
    control(fd_, KVM_IOEVENTFD, &request, "watch a device's port");
}

void Vm::connect_interrupt(const Fd& event, unsigned line) {
    const kvm_irqfd request{.fd = static_cast<std::uint32_t>(event.get()), .gsi = line};
    control(fd_, KVM_IRQFD, &request, "connect an interrupt");
}

void Vm::disconnect_interrupt(const Fd& event, unsigned line) {
    const kvm_irqfd request{
        .fd = static_cast<std::uint32_t>(event.get()), .gsi = line, .flags = KVM_IRQFD_FLAG_DEASSIGN};
    control(fd_, KVM_IRQFD, &request, "disconnect an interrupt");
}

}  // namespace runcell::vmm::kvm
