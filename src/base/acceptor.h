// Accepting connections in a process that must outlast a shortage of descriptors or memory.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/timer.h"

namespace runcell {

// During a shortage, callers wait in the backlog and the listener rests, so that the loop does not spin.
class Acceptor {
public:
    using Handler = std::function<void(Fd connection)>;  // A SystemError costs only that connection.
    using Watch = std::shared_ptr<EventLoop::Watch>;     // Declare it after its Fd.

    explicit Acceptor(EventLoop& loop);

    // `flags` are those of accept4.
    [[nodiscard]] Watch watch(const Fd& listener, int flags, Handler handler);

private:
    void rest(const Watch& watch);
    void wake();

    EventLoop& loop_;
    Timer timer_;
    std::vector<std::weak_ptr<EventLoop::Watch>> resting_;
};

// For a process with no event loop. Empty if the caller has gone or, after a pause, during a shortage.
Fd accept_or_pause(const Fd& listener);

}  // namespace runcell
