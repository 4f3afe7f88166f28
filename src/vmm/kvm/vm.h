// KVM's own objects: a VM with its interrupt controllers, and its vCPUs.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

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
    Vm(const Fd& kvm, const virtio::GuestMemory& memory, unsigned cpus);

    const Fd& fd() const { return fd_; }
    const std::vector<Vcpu>& vcpus() const { return vcpus_; }

    // The guest's writes to it are MMIO.
    void add_read_only_memory(std::uint64_t address, std::span<std::byte> bytes);

    // When the guest writes these four bytes there, KVM signals the event and carries on.
    void signal_on_port_write(const Fd& event, std::uint16_t port, std::uint32_t value);

    // Makes a rising edge on the line, from any thread.
    void interrupt(unsigned line) const;

private:
    void add_memory(std::uint64_t address, std::span<std::byte> bytes, std::uint32_t flags);

    Fd fd_;
    std::vector<Vcpu> vcpus_;
    std::uint32_t next_slot_ = 0;
};

}  // namespace runcell::vmm::kvm
