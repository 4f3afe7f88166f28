// The process that serves what a guest asks of its network: listening ports, resolvers, a policy and an
// uplink. It exists only from when the VM first needs one of those.
#pragma once

#include "executor/network/namespace.h"
#include "executor/vm/network/helper.h"
#include "net/policy/policy_filter.h"

namespace runcell::executor::vm {

// Whose network namespace a VM has.
struct NetworkPlace {
    bool is_runtimes_own = false;
    bool is_hosts = false;           // It must not be changed.
    bool has_present_guest = false;  // Not an earlier release's, nor another kernel.
};

struct NetworkRelayPlan {
    NetworkPlace place;
    Fd channel;  // The guest's reports come here, by way of the monitor.
    std::optional<net::PolicyFilterPlan> policy_filter;
};

// It says Done once it is confined. Under a policy it then takes AttachPort and DetachPort in the monitor's
// place, and gives the monitor only the frames that it has filtered.
Child spawn_network_relay(const SupervisorContext& context, const HeldNamespaces& namespaces,
                          NetworkRelayPlan& plan);

}  // namespace runcell::executor::vm
