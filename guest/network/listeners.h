#pragma once

#include <functional>
#include <vector>

#include "base/event_loop.h"
#include "protocol/network.h"

namespace runcell::guest {

// Tells when a TCP socket starts or stops listening. Nothing is polled: a BPF program rings a bell.
class ListenerWatch {
public:
    ListenerWatch(EventLoop& loop, std::function<void()> on_change);

private:
    void silence() const;

    Fd bell_;
    EventLoop::Watch watch_;
};

std::vector<protocol::Endpoint> listening_endpoints();  // Sorted.

}  // namespace runcell::guest
