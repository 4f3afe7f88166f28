#pragma once

#include <map>
#include <optional>
#include <string>

#include "executor/vm/network/helper.h"
#include "net/wiring/diversion.h"
#include "net/wiring/firewall.h"
#include "net/wiring/survey.h"

namespace runcell::executor::vm {

// Gives the guest the interfaces of the network namespace in which it is made, and must be called.
class NamespaceWiring {
public:
    // Refuses a namespace that another VM has. `taker` gets the taps: the monitor, or a relay that filters
    // them.
    NamespaceWiring(MonitorLink& taker, bool is_filtered);

    const Fd& changes() const { return events_.fd(); }  // Readable when it is time to follow again.

    struct Outcome {
        protocol::NetworkState state;
        std::string failure;  // The first thing that the guest will lack.
        std::vector<protocol::Link> routed;
    };
    // It gives the guest frames through taps, until the namespace has something that those would skip. From
    // then on a router must carry its packets. While there is IPsec, the guest gets neither.
    Outcome follow();

    const Fd* firewall_changes() const { return firewall_.changes(); }
    bool has_firewall_changed();  // If so, the guest has lost its taps, and it is time to follow again.

private:
    struct Port {
        std::uint16_t tag = 0;
        std::string name;  // Rules know an interface by this.
        std::optional<net::Diversion> diversion;
    };

    Outcome follow_once();
    void begin_routing();
    Port& port_for(int index);
    void divert(Port& port, const protocol::Link& link);
    void release(Port& port);

    Fd claim_;  // Given up last.
    MonitorLink& taker_;
    const bool is_filtered_;
    net::netlink::Socket events_ = net::watch_namespace();
    net::netlink::Socket routes_{NETLINK_ROUTE};
    std::optional<net::netlink::Socket> filter_;
    net::Firewall firewall_;
    net::Firewall::Findings findings_;
    bool is_routed_ = false;
    std::map<int, Port> ports_;  // By the interface's index.
};

}  // namespace runcell::executor::vm
