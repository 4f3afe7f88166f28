// The process that keeps a guest's network the same as its namespace's, and relays the loopback.
#pragma once

#include "executor/vm/network_helper.h"
#include "net/gate.h"

namespace runcell::executor::vm {

struct KeeperPlan {
    const Process& first;  // Whose namespace it is.
    std::optional<net::GatePlan>& gate;
    bool own_namespace;  // The runtime is in it already.
    bool host_network;   // It must not be changed.
    bool low_ports;      // The guest's listeners below 1024 are relayed too.
};

// `waiter` says whether the namespace has more than a loopback. It is answered once the guest is up to date,
// or with what went wrong.
void keep_network(const KeeperPlan& plan, MonitorLink& monitor, Channel& waiter);

}  // namespace runcell::executor::vm
