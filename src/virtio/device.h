// A virtio device holds only what makes it different. Its transport owns and saves the features, the
// queues and the interrupts.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/archive.h"
#include "base/error.h"
#include "virtio/queue.h"

namespace runcell::virtio {

struct Description {
    std::uint32_t type = 0;  // A VIRTIO_ID_ of <linux/virtio_ids.h>.
    std::uint16_t queues = 0;
    std::uint16_t queue_size = 256;  // The most that a driver may choose.
    std::uint64_t features = 0;      // The device's own; the transport adds feature::rings.
};

// What the driver has set up. The queues last until deactivate returns.
struct Activation {
    std::uint64_t features = 0;
    std::vector<Queue*> queues;  // One for each that was described; null if the driver left it out.

    Queue& queue(std::size_t index) const {
        if (index >= queues.size() || queues[index] == nullptr) fail("the driver left out queue {}", index);
        return *queues[index];
    }
};

class Device {
public:
    virtual ~Device() = default;

    // These three may be called on a vCPU thread. The transport keeps accesses within config().
    virtual Description describe() const = 0;
    virtual std::span<const std::byte> config() const = 0;
    virtual void write_config(std::size_t /*offset*/, std::span<const std::byte> /*bytes*/) {}

    // The rest are called on the event loop's thread.

    // Starts serving the queues, from any thread. If it throws, the device is left inactive.
    virtual void activate(const Activation& activation) = 0;

    // Follows each activate that returned: the driver reset the device, or the machine is ending.
    // Afterwards no thread touches guest memory or a queue, and the device is as a new driver expects it.
    virtual void deactivate() = 0;

    // For an active device with threads of its own. While it rests, no chain is out and none is taken.
    virtual void rest(bool /*resting*/) noexcept {}

    // Saves while the guest is stopped and the device rests. Loads before activate.
    virtual void persist(Archive& archive) = 0;

    // Called when input from the host has been read, and before the guest can see it.
    std::function<void()> before_input = [] {};
};

}  // namespace runcell::virtio
