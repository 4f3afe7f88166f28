// The process that reaches the sockets and FIFOs of bind mounts for a monitor. A monitor that could connect
// would reach every abstract socket of its network, which may be the host's, and as any user.
#pragma once

#include "executor/executor.h"
#include "executor/network/namespace.h"
#include "fs/streams/endpoint.h"

namespace runcell::executor::vm {

// With the descriptor, unless there is an error. Done follows once the broker has closed its copy, which
// would keep a peer from seeing the guest close it.
struct BrokerReply {
    std::int32_t error = 0;
};

// In the supervisor. Each byte from the monitor is answered with a channel to a new broker.
class BrokerStarter {
public:
    BrokerStarter(const SupervisorContext& context, const HeldNamespaces& namespaces, Fd monitor);
    BrokerStarter(const BrokerStarter&) = delete;
    BrokerStarter& operator=(const BrokerStarter&) = delete;
    ~BrokerStarter() { stop(); }

private:
    void hear_monitor();
    void stop();

    const SupervisorContext context_;
    const HeldNamespaces& namespaces_;
    Channel monitor_;
    EventLoop::Watch watch_;
    std::optional<Process> broker_;
};

}  // namespace runcell::executor::vm
