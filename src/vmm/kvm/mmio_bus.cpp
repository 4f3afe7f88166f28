#include "vmm/kvm/mmio_bus.h"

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

MmioBus::MmioBus(Vm& vm, const virtio::GuestMemory& memory, virtio::Queue::OnBroken on_broken)
    : vm_(vm),
      memory_(memory),
      on_broken_(std::move(on_broken)),
      pages_(virtio_layout.most_devices * page_size, "device registers") {
    vm_.add_read_only_memory(virtio_layout.address, pages_.bytes());
}

void MmioBus::attach(virtio::Device& device, Traffic traffic) {
    const std::size_t index = transports_.size();
    if (index == virtio_layout.most_devices)
        fail("a machine has room for only {} devices", virtio_layout.most_devices);
    const std::span<std::byte> page = pages_.bytes().subspan(index * page_size, page_size);
    const auto interrupt = [this, index] { vm_.interrupt(line_of(index)); };
    const MmioTransport& transport = *transports_.emplace_back(
        std::make_unique<MmioTransport>(device, memory_, page, interrupt, on_broken_));

    if (traffic == Traffic::rare) return;
    const auto doorbell = static_cast<std::uint16_t>(virtio_layout.first_doorbell_port + 4 * index);
    for (std::uint32_t queue = 0; queue < transport.kicks().size(); ++queue)
        vm_.signal_on_port_write(transport.kicks()[queue], doorbell, queue);
    std::memcpy(&page[doorbell_register], &doorbell, sizeof doorbell);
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

void MmioBus::persist(Archive& archive) {
    std::size_t count = transports_.size();
    archive(count);
    if (count != transports_.size()) fail("it has {} devices, not {}", count, transports_.size());
    for (const auto& transport : transports_) transport->persist(archive);
}

}  // namespace runcell::vmm::kvm
