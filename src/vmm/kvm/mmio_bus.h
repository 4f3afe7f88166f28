// Gives each virtio device a page of registers and an interrupt line in a VM.
#pragma once

#include <memory>
#include <vector>

#include "vmm/kvm/mapping.h"
#include "vmm/kvm/mmio_transport.h"
#include "vmm/kvm/vm.h"

namespace runcell::vmm::kvm {

class MmioBus {
public:
    // A busy device is kicked by a write that KVM itself handles, which takes a little longer to set up.
    enum class Traffic { busy, rare };

    struct Offer {
        virtio::Device* device;
        Traffic traffic;
    };

    MmioBus(Vm& vm, const virtio::GuestMemory& memory, std::vector<Offer> offers,
            virtio::Queue::OnBroken on_broken);

    void attach_all();  // For a machine that will boot.

    // A saved machine lists its devices, by type. It gets those back in their places, and no others.
    void save(Archive& archive);
    void restore(Archive& archive);

    std::size_t attached() const { return transports_.size(); }

    // These do what MmioTransport's do, for whichever devices are concerned.
    void read(std::uint64_t address, std::span<std::byte> bytes) const;  // All ones where there is none.
    [[nodiscard]] bool write(std::uint64_t address, std::span<const std::byte> bytes);
    void settle();
    void rest(bool resting);

private:
    MmioTransport& attach(const Offer& offer);
    MmioTransport* transport_at(std::uint64_t address) const;

    Vm& vm_;
    const virtio::GuestMemory& memory_;
    std::vector<Offer> offers_;  // Those that are not attached.
    const virtio::Queue::OnBroken on_broken_;
    const Mapping pages_;
    std::vector<std::unique_ptr<MmioTransport>> transports_;
};

}  // namespace runcell::vmm::kvm
