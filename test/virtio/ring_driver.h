// The guest's side of one virtqueue, over plain memory.
#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "virtio/queue.h"

namespace runcell::test {

class RingDriver {
public:
    static constexpr std::uint16_t has_next = 1, writable = 2, indirect = 4;
    static constexpr std::uint16_t size = 16;

    // Offsets in RAM. Each descriptor has a buffer of its own, for drivers that want one.
    static constexpr std::uint64_t descriptors = 0, available = 0x400, used = 0x800, buffers = 0x1000;
    static constexpr std::uint32_t buffer_size = 0x11000;
    static constexpr std::uint64_t ram_size = buffers + size * buffer_size;
    static constexpr std::uint64_t used_event = available + 4 + 2 * size;
    static constexpr std::uint64_t available_event = used + 4 + 8 * size;

    struct Descriptor {
        std::uint64_t address;
        std::uint32_t length;
        std::uint16_t flags = 0;
        std::uint16_t next = 0;
    };
    struct Used {
        std::uint32_t head;
        std::uint32_t written;
    };

    explicit RingDriver(std::uint64_t features = virtio::feature::rings, std::uint16_t first_index = 0)
        : features_(features) {
        reset(first_index);
    }

    // Empties both rings.
    void reset(std::uint16_t first_index = 0) {
        offered_ = collected_ = first_index;
        faults.clear();
        store(available_event, std::uint16_t{0});
        for (const std::uint64_t index : {available + 2, used + 2, used_event}) store(index, first_index);
        restart({size, descriptors, available, used, first_index, first_index});
    }

    // Makes the device's side anew.
    void restart(const virtio::QueueState& state) {
        queue_ = std::make_unique<virtio::Queue>(
            memory_, state, features_, kick, [this] { signal_event(call); },
            [this](const std::string& reason) { faults.push_back(reason); });
    }

    virtio::Queue& queue() { return *queue_; }
    std::span<std::byte> ram() { return ram_; }
    static std::uint64_t buffer(std::uint32_t head) { return buffers + head * std::uint64_t{buffer_size}; }

    template <class T>
    void store(std::uint64_t address, const T& value) {
        std::memcpy(&ram_.at(address), &value, sizeof value);
    }
    template <class T>
    T load(std::uint64_t address) const {
        T value;
        std::memcpy(&value, &ram_.at(address), sizeof value);
        return value;
    }
    void store_text(std::uint64_t address, std::string_view text) {
        text.copy(reinterpret_cast<char*>(&ram_.at(address)), text.size());
    }
    std::string load_text(std::uint64_t address, std::size_t length) const {
        return {reinterpret_cast<const char*>(&ram_.at(address)), length};
    }

    void describe(std::uint16_t index, const Descriptor& descriptor, std::uint64_t table = descriptors) {
        store(table + index * sizeof descriptor, descriptor);
    }

    // Kicks only if the device asked for it, as Linux does.
    void offer(std::uint16_t head) {
        store(available + 4 + 2 * (offered_ % size), head);
        const bool asked = load<std::uint16_t>(available_event) == offered_;
        store(available + 2, ++offered_);
        if (asked || (features_ & virtio::feature::event_index) == 0) signal_event(kick);
    }

    std::optional<Used> collect() {
        if (collected_ == load<std::uint16_t>(used + 2)) return std::nullopt;
        const auto entry = load<Used>(used + 4 + 8 * (collected_++ % size));
        store(used_event, collected_);
        return entry;
    }

    const Fd kick = make_event();
    const Fd call = make_event();
    std::vector<std::string> faults;

private:
    std::vector<std::byte> ram_{ram_size};
    const virtio::GuestMemory memory_{{{0, ram_}}};
    const std::uint64_t features_;
    std::uint16_t offered_ = 0;
    std::uint16_t collected_ = 0;
    std::unique_ptr<virtio::Queue> queue_;
};

}  // namespace runcell::test
