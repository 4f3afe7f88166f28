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
    };
    Outcome follow();  // While the namespace has rules that a guest would skip, it gets no frames.

    std::string check_firewall();  // Why there can be no frames. Empty if there can.
    const Fd* firewall_changes() const { return firewall_.changes(); }
    void cut_off();  // Until it follows a namespace that has no such rules.
    bool is_cut_off() const { return cut_off_; }

private:
    struct Port {
        std::uint16_t tag = 0;
        std::string name;  // Rules know an interface by this.
        std::optional<net::Diversion> diversion;
    };

    Outcome follow_once();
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
    bool cut_off_ = false;
    std::map<int, Port> ports_;  // By the interface's index.
};

}  // namespace runcell::executor::vm
