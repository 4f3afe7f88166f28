#pragma once

#include <map>
#include <optional>
#include <string>

#include "executor/vm/network/helper.h"
#include "net/policy/frame_filter.h"
#include "net/wiring/diversion.h"
#include "net/wiring/firewall.h"
#include "net/wiring/survey.h"

namespace runcell::executor::vm {

// Gives the guest the interfaces of the network namespace that this process is in.
class NamespaceWiring {
public:
    // Refuses a namespace that another VM has. `tun` is where /dev/net/tun will be found.
    // Frames pass through `policy_filter`, unless that is null.
    NamespaceWiring(MonitorLink& monitor, std::string tun, net::PolicyFilter* policy_filter);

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
        std::optional<net::FrameFilter> frame_filter;
    };

    Outcome follow_once();
    Port& port_for(int index);
    void divert(Port& port, const protocol::Link& link);
    void release(Port& port);

    Fd claim_;  // Given up last.
    MonitorLink& monitor_;
    std::string tun_;
    net::PolicyFilter* policy_filter_;
    net::netlink::Socket events_ = net::watch_namespace();
    net::netlink::Socket routes_{NETLINK_ROUTE};
    std::optional<net::netlink::Socket> filter_;
    net::Firewall firewall_;
    bool cut_off_ = false;
    std::map<int, Port> ports_;  // By the interface's index.
};

}  // namespace runcell::executor::vm
