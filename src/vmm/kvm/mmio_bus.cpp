#include "vmm/kvm/mmio_bus.h"

#include <algorithm>
#include <cstring>

#include "vmm/kvm/arch.h"

namespace runcell::vmm::kvm {
namespace {

using arch::virtio_layout;

// Reserved in the specification. See firmware/patches/virtio-doorbell.patch.
constexpr std::size_t doorbell_register = 0x18;

std::uint64_t address_of(std::size_t index) {
    return virtio_layout.address + index * page_size;
}

unsigned line_of(std::size_t index) {
    return virtio_layout.first_line + static_cast<unsigned>(index);
}

}  // namespace

MmioBus::MmioBus(Vm& vm, const virtio::GuestMemory& memory, std::vector<Offer> offers,
                 virtio::Queue::OnBroken on_broken)
    : vm_(vm),
      memory_(memory),
      offers_(std::move(offers)),
      on_broken_(std::move(on_broken)),
      pages_(virtio_layout.most_devices * page_size, "device registers") {
    vm_.add_read_only_memory(virtio_layout.address, pages_.bytes());
}

void MmioBus::attach_all() {
    for (const Offer& offer : std::exchange(offers_, {})) attach(offer);
}

MmioTransport& MmioBus::attach(const Offer& offer) {
    const std::size_t index = transports_.size();
    if (index == virtio_layout.most_devices)
        fail("a machine has room for only {} devices", virtio_layout.most_devices);
    const std::span<std::byte> page = pages_.bytes().subspan(index * page_size, page_size);
    const auto interrupt = [this, index] { vm_.interrupt(line_of(index)); };
    MmioTransport& transport = *transports_.emplace_back(
        std::make_unique<MmioTransport>(*offer.device, memory_, page, interrupt, on_broken_));

    if (offer.traffic == Traffic::rare) return transport;
    const auto doorbell = static_cast<std::uint16_t>(virtio_layout.first_doorbell_port + 4 * index);
    for (std::uint32_t queue = 0; queue < transport.kicks().size(); ++queue)
        vm_.signal_on_port_write(transport.kicks()[queue], doorbell, queue);
    std::memcpy(&page[doorbell_register], &doorbell, sizeof doorbell);
    return transport;
}

std::string MmioBus::kernel_arguments() const {
    std::string arguments;
    for (std::size_t index = 0; index < transports_.size(); ++index) {
        arguments += format(" virtio_mmio.device={}@{:#x}:{}", page_size, address_of(index), line_of(index));
    }
    return arguments;
}

bool MmioBus::write(std::uint64_t address, std::span<const std::byte> bytes) {
    if (address < address_of(0) || address >= address_of(transports_.size())) return false;
    return transports_[(address - address_of(0)) / page_size]->write(address % page_size, bytes);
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
