// The process that keeps a guest's network the same as its namespace's, and relays the loopback.
#pragma once

#include "executor/vm/network/helper.h"
#include "net/policy/policy_filter.h"

namespace runcell::executor::vm {

struct NetworkAgentPlan {
    const Process& first;  // Whose namespace it is.
    std::optional<net::PolicyFilterPlan>& policy_filter;
    bool own_namespace;  // The runtime is in it already.
    bool host_network;   // It must not be changed.
    bool low_ports;      // The guest's listeners below 1024 are relayed too.
};

// `waiter` says whether the namespace has more than a loopback. It is answered once the guest is up to date,
// or with what went wrong.
void run_network_agent(const NetworkAgentPlan& plan, MonitorLink& monitor, Channel& waiter);

}  // namespace runcell::executor::vm
