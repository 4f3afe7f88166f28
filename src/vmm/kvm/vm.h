// KVM's own objects: a VM and its vCPUs.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "base/extent.h"
#include "base/fd.h"
#include "virtio/guest_memory.h"
#include "vmm/kvm/mapping.h"

struct kvm_run;

namespace runcell::vmm::kvm {

struct Vcpu {
    Fd fd;
    Mapping shared;

    kvm_run& run() const { return *reinterpret_cast<kvm_run*>(shared.bytes().data()); }
};

class Vm {
public:
    // It starts with this many bytes of that memory, and with no vCPU.
    Vm(const Fd& kvm, const virtio::GuestMemory& memory, std::uint64_t provided, unsigned most_cpus);

    const Fd& fd() const { return fd_; }
    const std::vector<Vcpu>& vcpus() const { return vcpus_; }

    unsigned most_cpus() const { return most_cpus_; }
    const Vcpu& add_vcpu();  // The others stay where they are.
    // For a KVM that takes no vCPU once one has run: makes them all now, for add_vcpu to hand out.
    const std::deque<Vcpu>& prepare_vcpus();

    // Raises the total. KVM's own tables grow with it, whether the guest touches the memory or not.
    void provide_memory(std::uint64_t total);
    std::uint64_t provided_memory() const { return provided_; }

    // Maps these parts of the memory for the guest now, where KVM can. A vCPU must be in the state that it
    // will run in.
    void pre_fault(const Extents& runs) const;

    // The guest's writes to it are MMIO.
    void add_read_only_memory(std::uint64_t address, std::span<std::byte> bytes);

    // When the guest writes these four bytes there, KVM signals the event and carries on.
    enum class Space { memory, ports };
    void signal_on_write(const Fd& event, Space space, std::uint64_t address, std::uint32_t value);

    // Makes a rising edge on the line, from any thread.
    void interrupt(unsigned line) const;

private:
    Vcpu create_vcpu(std::size_t index) const;
    void add_memory(std::uint64_t address, std::span<std::byte> bytes, std::uint32_t flags);

    Fd fd_;
    const virtio::GuestMemory& memory_;
    const unsigned most_cpus_;
    const int vcpu_size_;
    std::vector<Vcpu> vcpus_;
    std::deque<Vcpu> prepared_;
    std::uint64_t provided_ = 0;
    std::uint32_t next_slot_ = 0;
};

}  // namespace runcell::vmm::kvm
