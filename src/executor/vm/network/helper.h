// What the processes beside a monitor have in common. They make the sockets and taps that the monitor may
// not, and hand them over: none of them reads a stream, nor a frame unless there is a policy.
#pragma once

#include <functional>
#include <vector>

#include "base/process.h"
#include "executor/executor.h"
#include "protocol/monitor.h"
#include "protocol/network.h"

namespace runcell::executor::vm {

class MonitorLink {
public:
    explicit MonitorLink(Fd socket) : channel_(std::move(socket), 4096) {}

    const Fd& socket() const { return channel_.socket(); }  // Readable only once the monitor has ended.

    void tell(const protocol::MonitorRequest& request, const std::vector<int>& fds = {}) const {
        channel_.send(request, fds);
    }
    void ask(const protocol::MonitorRequest& request, const std::vector<int>& fds = {});

    // Bridges a stream to the guest's stream router. False if the VM has too many.
    bool relay(const Fd& stream, const protocol::StreamHeader& header);

private:
    Channel channel_;
};

// `body` runs in the container's cgroup, with no descriptor but those `kept`. It ends with the monitor.
// If it fails, it tells `report`, or else the log.
void spawn_helper(const char* name, const Subject& subject, const Launch& launch, const Creation& creation,
                  const Channel& report, std::vector<int> kept,
                  const std::function<void(MonitorLink&)>& body);

}  // namespace runcell::executor::vm
