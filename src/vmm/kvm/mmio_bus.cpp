#include "vmm/kvm/mmio_bus.h"

#include <algorithm>

#include "vmm/kvm/arch.h"

namespace runcell::vmm::kvm {
namespace {

using arch::virtio_layout;

constexpr std::size_t stride = arch::VirtioLayout::stride;

}  // namespace

MmioBus::MmioBus(Vm& vm, const virtio::GuestMemory& memory, std::vector<Offer> offers,
                 virtio::Queue::OnBroken on_broken)
    : vm_(vm),
      memory_(memory),
      offers_(std::move(offers)),
      on_broken_(std::move(on_broken)),
      pages_(virtio_layout.most_devices * stride, "device registers") {
    arch::expose_registers(vm_, pages_.bytes());
}

void MmioBus::attach_all() {
    for (const Offer& offer : std::exchange(offers_, {})) attach(offer);
}

MmioTransport& MmioBus::attach(const Offer& offer) {
    const std::size_t index = transports_.size();
    if (index == virtio_layout.most_devices)
        fail("a machine has room for only {} devices", virtio_layout.most_devices);
    const std::span<std::byte> page = pages_.bytes().subspan(index * stride, stride);
    const auto interrupt = [this, index] { vm_.interrupt(virtio_layout.line_of(index)); };
    MmioTransport& transport = *transports_.emplace_back(
        std::make_unique<MmioTransport>(*offer.device, memory_, page, interrupt, on_broken_));

    if (offer.traffic == Traffic::busy) arch::forward_kicks(vm_, index, transport.kicks(), page);
    return transport;
}

MmioTransport* MmioBus::transport_at(std::uint64_t address) const {
    const std::uint64_t index = (address - virtio_layout.address) / stride;
    return index < transports_.size() ? transports_[index].get() : nullptr;
}

void MmioBus::read(std::uint64_t address, std::span<std::byte> bytes) const {
    std::ranges::fill(bytes, std::byte{0xff});
    if (MmioTransport* transport = transport_at(address)) transport->read(address % stride, bytes);
}

bool MmioBus::write(std::uint64_t address, std::span<const std::byte> bytes) {
    MmioTransport* transport = transport_at(address);
    return transport != nullptr && transport->write(address % stride, bytes);
}

void MmioBus::settle() {
    for (const auto& transport : transports_) transport->settle();
}

void MmioBus::rest(bool resting) {
    for (const auto& transport : transports_) transport->rest(resting);
}

void MmioBus::save(Archive& archive) {
    std::uint64_t count = transports_.size();
    archive(count);
    for (const auto& transport : transports_) transport->persist(archive);
}

void MmioBus::restore(Archive& archive) {
    std::uint64_t count = 0;
    archive(count);
    if (count > offers_.size()) fail("it has {} devices, not {}", count, offers_.size());
    while (transports_.size() < count) {
        const std::uint32_t type = MmioTransport::next_type_in(archive);
        const auto offer =
            std::ranges::find(offers_, type, [](const Offer& one) { return one.device->describe().type; });
        if (offer == offers_.end()) fail("it has a virtio device of type {}, which this release lacks", type);
        attach(*offer).persist(archive);
        offers_.erase(offer);
    }
}

}  // namespace runcell::vmm::kvm
