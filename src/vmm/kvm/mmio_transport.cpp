#include "vmm/kvm/mmio_transport.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace runcell::vmm::kvm {
namespace {

constexpr std::uint32_t magic_value = 0x74726976;  // "virt"
constexpr std::uint32_t vendor = 0x6c6c6563;       // "cell"

// Wide values are written and read as two registers: half 0 is the low one.
void set_half(std::uint64_t& whole, std::uint32_t half, std::uint32_t value) {
    if (half == 0) whole = (whole & 0xffffffff00000000) | value;
    if (half == 1) whole = (whole & 0x00000000ffffffff) | std::uint64_t{value} << 32;
}

std::uint32_t get_half(std::uint64_t whole, std::uint32_t half) {
    return half <= 1 ? static_cast<std::uint32_t>(whole >> (32 * half)) : 0;
}

}  // namespace

MmioTransport::MmioTransport(virtio::Device& device, const virtio::GuestMemory& memory,
                             std::span<std::byte> page, virtio::Queue::Interrupt interrupt,
                             virtio::Queue::OnBroken on_broken)
    : device_(device),
      description_(device.describe()),
      memory_(memory),
      page_(page),
      interrupt_(std::move(interrupt)),
      on_broken_([type = description_.type, report = std::move(on_broken)](const std::string& reason) {
          report(format("the virtio device of type {} broke: {}", type, reason));
      }) {
    if (VIRTIO_MMIO_CONFIG + device.config().size() > page.size()) {
        fail("the configuration of virtio device type {} is too large", description_.type);
    }
    while (kicks_.size() < description_.queues) kicks_.push_back(make_event());
    reset_registers();
    publish();
}

MmioTransport::~MmioTransport() {
    if (active_) deactivate();
}

void MmioTransport::read(std::uint64_t offset, std::span<std::byte> bytes) {
    const std::lock_guard lock(mutex_);
    if (offset + bytes.size() <= page_.size())
        std::ranges::copy(page_.subspan(offset, bytes.size()), bytes.begin());
}

bool MmioTransport::write(std::uint64_t offset, std::span<const std::byte> bytes) {
    const std::lock_guard lock(mutex_);
    if (offset >= VIRTIO_MMIO_CONFIG) {
        write_config(offset - VIRTIO_MMIO_CONFIG, bytes);
    } else if (std::uint32_t value = 0; bytes.size() == sizeof value) {
        std::memcpy(&value, bytes.data(), sizeof value);
        write_register(offset, value);
    }
    publish();
    return reset_while_active_ || active_ != driver_is_ready();
}

void MmioTransport::write_register(std::uint64_t offset, std::uint32_t value) {
    switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
        registers_.device_features_select = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
        registers_.driver_features_select = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
        if ((registers_.status & VIRTIO_CONFIG_S_FEATURES_OK) != 0) break;
        set_half(registers_.driver_features, registers_.driver_features_select, value);
        break;
    case VIRTIO_MMIO_QUEUE_SEL:
        registers_.queue_select = value;
        break;
    case VIRTIO_MMIO_QUEUE_NOTIFY:
        if (value < kicks_.size()) signal_event(kicks_[value]);
        break;
    case VIRTIO_MMIO_STATUS:
        write_status(value);
        break;
    default:
        write_queue_register(offset, value);
    }
}

void MmioTransport::write_queue_register(std::uint64_t offset, std::uint32_t value) {
    if (driver_is_ready() || registers_.queue_select >= registers_.queues.size()) return;
    auto& [state, ready] = registers_.queues[registers_.queue_select];
    const std::uint32_t half = offset / sizeof value % 2;
    switch (offset) {
    case VIRTIO_MMIO_QUEUE_NUM:
        state.size = static_cast<std::uint16_t>(std::min<std::uint32_t>(value, UINT16_MAX));
        break;
    case VIRTIO_MMIO_QUEUE_READY:
        ready = value == 1;
        break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
        set_half(state.descriptors, half, value);
        break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
        set_half(state.available, half, value);
        break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
        set_half(state.used, half, value);
        break;
    default:
        break;
    }
}

void MmioTransport::write_config(std::uint64_t offset, std::span<const std::byte> bytes) {
    const std::size_t size = device_.config().size();
    if (offset < size && bytes.size() <= size - offset) device_.write_config(offset, bytes);
}

// Only a reset clears bits, and the two that end a stage are taken only if the stage went well.
void MmioTransport::write_status(std::uint32_t status) {
    if (status == 0) {
        reset_while_active_ = active_;
        reset_registers();
        return;
    }
    if (!features_are_acceptable()) status &= ~VIRTIO_CONFIG_S_FEATURES_OK;
    if ((registers_.status & VIRTIO_CONFIG_S_FEATURES_OK) == 0) status &= ~VIRTIO_CONFIG_S_DRIVER_OK;
    registers_.status |= status & UINT8_MAX;
}

void MmioTransport::reset_registers() {
    registers_ = {.queues = std::move(registers_.queues)};
    registers_.queues.assign(description_.queues, {});
}

void MmioTransport::publish() {
    const auto show = [this](std::size_t offset, std::uint32_t value) {
        std::atomic_ref(*reinterpret_cast<std::uint32_t*>(&page_[offset]))
            .store(value, std::memory_order_relaxed);
    };
    const bool queue_exists = registers_.queue_select < registers_.queues.size();
    show(VIRTIO_MMIO_MAGIC_VALUE, magic_value);
    show(VIRTIO_MMIO_VERSION, 2);
    show(VIRTIO_MMIO_DEVICE_ID, description_.type);
    show(VIRTIO_MMIO_VENDOR_ID, vendor);
    show(VIRTIO_MMIO_DEVICE_FEATURES, get_half(offered_features(), registers_.device_features_select));
    show(VIRTIO_MMIO_QUEUE_NUM_MAX, queue_exists ? description_.queue_size : 0);
    show(VIRTIO_MMIO_QUEUE_READY, queue_exists && registers_.queues[registers_.queue_select].ready);
    show(VIRTIO_MMIO_STATUS, registers_.status);
    // Interrupts are edges, on a line of the device's own, and a used buffer is their only cause.
    show(VIRTIO_MMIO_INTERRUPT_STATUS, VIRTIO_MMIO_INT_VRING);
    // A length of all ones says that there is no such shared memory region.
    show(VIRTIO_MMIO_SHM_LEN_LOW, UINT32_MAX);
    show(VIRTIO_MMIO_SHM_LEN_HIGH, UINT32_MAX);
    std::ranges::copy(device_.config(), page_.begin() + VIRTIO_MMIO_CONFIG);
}

std::uint64_t MmioTransport::offered_features() const {
    return description_.features | virtio::feature::rings;
}

bool MmioTransport::features_are_acceptable() const {
    const std::uint64_t chosen = registers_.driver_features;
    return (chosen & ~offered_features()) == 0 && (chosen & virtio::feature::version_1) != 0;
}

bool MmioTransport::driver_is_ready() const {
    return (registers_.status & VIRTIO_CONFIG_S_DRIVER_OK) != 0;
}

void MmioTransport::settle() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(reset_while_active_, false)) deactivate();
    if (active_ || !driver_is_ready()) return;
    try {
        activate();
    } catch (const std::exception& cause) {
        queues_.clear();
        reset_registers();
        registers_.status = VIRTIO_CONFIG_S_NEEDS_RESET;
        on_broken_(cause.what());
    }
    publish();
}

void MmioTransport::rest(bool resting) {
    const std::lock_guard lock(mutex_);
    if (active_) device_.rest(resting);
}

void MmioTransport::activate() {
    virtio::Activation activation{.features = registers_.driver_features};
    queues_.resize(registers_.queues.size());
    for (std::size_t index = 0; index < queues_.size(); ++index) {
        if (const auto& [state, ready] = registers_.queues[index]; ready) {
            if (state.size > description_.queue_size) fail("queue {} is larger than was offered", index);
            queues_[index] = std::make_unique<virtio::Queue>(memory_, state, activation.features,
                                                             kicks_[index], interrupt_, on_broken_);
        }
        activation.queues.push_back(queues_[index].get());
    }
    device_.activate(activation);
    active_ = true;
}

void MmioTransport::deactivate() {
    device_.deactivate();
    queues_.clear();
    active_ = false;
}

std::uint32_t MmioTransport::next_type_in(Archive archive) {
    std::uint32_t type = 0;
    archive(type);
    return type;
}

void MmioTransport::persist(Archive& archive) {
    const std::lock_guard lock(mutex_);
    std::uint32_t type = description_.type;
    archive(type);
    if (type != description_.type) {
        fail("it has a virtio device of type {} where this machine has type {}", type, description_.type);
    }
    device_.persist(archive);

    for (std::size_t index = 0; index < queues_.size(); ++index) {
        if (queues_[index]) registers_.queues[index].state = queues_[index]->state();
    }
    Registers registers = registers_;
    archive(registers);
    if (!archive.loading()) return;

    if (registers.queues.size() != description_.queues) fail("its device of type {} has other queues", type);
    registers_ = std::move(registers);
    const bool negotiated = (registers_.status & VIRTIO_CONFIG_S_FEATURES_OK) != 0 || driver_is_ready();
    if (negotiated && !features_are_acceptable()) fail("its device of type {} has other features", type);
    publish();
}

}  // namespace runcell::vmm::kvm
