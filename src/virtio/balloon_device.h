// A balloon that is never inflated. It is here for free page reporting: the guest lists the large blocks
// that it has freed, and their memory goes back to the host.
#pragma once

#include <vector>

#include "base/event_loop.h"
#include "virtio/device.h"

namespace runcell::virtio {

// Guest memory must be a private mapping, since only that is freed by MADV_DONTNEED.
class BalloonDevice final : public Device {
public:
    explicit BalloonDevice(EventLoop& loop) : loop_(loop) {}

    Description describe() const override;
    std::span<const std::byte> config() const override;
    void activate(const Activation& activation) override;
    void deactivate() override { watches_.clear(); }
    void persist(Archive& /*archive*/) override {}

private:
    EventLoop& loop_;
    std::vector<EventLoop::Watch> watches_;
};

}  // namespace runcell::virtio
