#include "vmm/kvm/vm.h"

#include <algorithm>

#include "vmm/growth.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm {

Vm::Vm(const Fd& kvm, const virtio::GuestMemory& memory, std::uint64_t provided, unsigned most_cpus)
    : fd_(arch::create_vm(kvm, memory)),
      memory_(memory),
      most_cpus_(most_cpus),
      vcpu_size_(control(kvm, KVM_GET_VCPU_MMAP_SIZE, 0, "get the size of a vCPU")) {
    if (most_cpus == 0 || most_cpus > vmm::most_cpus)
        fail("a machine has 1 to {} vCPUs, not {}", vmm::most_cpus, most_cpus);
    vcpus_.reserve(most_cpus);
    provide_memory(provided);
}

Vcpu Vm::create_vcpu(std::size_t index) const {
    Fd vcpu(control(fd_, KVM_CREATE_VCPU, index, "create a vCPU"));
    Mapping shared(vcpu, vcpu_size_, "a vCPU");
    return {std::move(vcpu), std::move(shared)};
}

const std::deque<Vcpu>& Vm::prepare_vcpus() {
    while (prepared_.size() < most_cpus_) prepared_.push_back(create_vcpu(prepared_.size()));
    return prepared_;
}

const Vcpu& Vm::add_vcpu() {
    if (vcpus_.size() == most_cpus_) fail("the machine has room for only {} vCPUs", most_cpus_);
    if (prepared_.empty()) return vcpus_.emplace_back(create_vcpu(vcpus_.size()));
    vcpus_.push_back(std::move(prepared_.front()));
    prepared_.pop_front();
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

void Vm::signal_on_write(const Fd& event, Space space, std::uint64_t address, std::uint32_t value) {
    const kvm_ioeventfd request{
        .datamatch = value,
        .addr = address,
        .len = sizeof value,
        .fd = event.get(),
        .flags = KVM_IOEVENTFD_FLAG_DATAMATCH | (space == Space::ports ? KVM_IOEVENTFD_FLAG_PIO : 0U),
    };
    control(fd_, KVM_IOEVENTFD, &request, "watch a device's doorbell");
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
