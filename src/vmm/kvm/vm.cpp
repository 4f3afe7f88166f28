#include "vmm/kvm/vm.h"

#include <algorithm>

#include "vmm/kvm/arch.h"
#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm {

Vm::Vm(const Fd& kvm, const virtio::GuestMemory& memory, std::uint64_t provided, unsigned most_cpus)
    : fd_(control(kvm, KVM_CREATE_VM, 0, "create a VM")),
      memory_(memory),
      most_cpus_(most_cpus),
      vcpu_size_(control(kvm, KVM_GET_VCPU_MMAP_SIZE, 0, "get the size of a vCPU")) {
    arch::check_cpu_count(most_cpus);
    vcpus_.reserve(most_cpus);
    provide_memory(provided);
}

const Vcpu& Vm::add_vcpu() {
    if (vcpus_.size() == most_cpus_) fail("the machine has room for only {} vCPUs", most_cpus_);
    Fd vcpu(control(fd_, KVM_CREATE_VCPU, vcpus_.size(), "create a vCPU"));
    Mapping shared(vcpu, vcpu_size_, "a vCPU");
    vcpus_.push_back({std::move(vcpu), std::move(shared)});
    return vcpus_.back();
}

void Vm::provide_memory(std::uint64_t total) {
    std::uint64_t before = 0;  // The size of the regions so far.
    for (const auto& [address, bytes] : memory_.regions()) {
        const std::uint64_t end = std::min(total, before + bytes.size());
        if (provided_ < end) {
            add_memory(address + provided_ - before, bytes.subspan(provided_ - before, end - provided_), 0);
            provided_ = end;
        }
        before += bytes.size();
    }
}

// KVM_PRE_FAULT_MEMORY came with Linux 6.11, and needs the processor's nested paging.
void Vm::pre_fault(const Extents& runs) const {
    struct Range {
        std::uint64_t address, size, reserved[6];
    };
    constexpr unsigned long request = _IOWR(KVMIO, 0xd5, Range);
    const auto& [address, bytes] = memory_.regions().front();
    for (const Extent& run : runs) {
        Range range{address + run.offset, run.size};
        if (run.end() > bytes.size() || ::ioctl(vcpus_.front().fd.get(), request, &range) < 0) return;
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

// Not an irqfd, which reaches an I/O APIC only by way of a kernel thread. The line is lowered first and
// left high, so that an edge follows each call however two threads interleave.
void Vm::interrupt(unsigned line) const {
    for (const std::uint32_t level : {0, 1}) {
        const kvm_irq_level request{.irq = line, .level = level};
        control(fd_, KVM_IRQ_LINE, &request, "interrupt the guest");
    }
}

}  // namespace runcell::vmm::kvm
