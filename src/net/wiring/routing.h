// Passes a guest's packets through its namespace's IP layer, as if the namespace itself sent and received
// them. So every hook sees them, with connection tracking, and the guest has no other way out.
#pragma once

#include <map>
#include <vector>

#include "base/event_loop.h"
#include "net/netlink/netlink.h"

namespace runcell::net {

inline constexpr std::string_view routing_table = "runcell-routing";

// After the namespace's own rules, sets aside for a Router what no socket there should take.
void add_routing_rules(const netlink::Socket& filter);

// Works in the namespace in which it is made, with CAP_NET_RAW, CAP_SETUID and CAP_SETGID.
class Router {
public:
    struct Port {
        int link;             // Its index in the namespace.
        std::string address;  // Its Ethernet address in the guest.
        Fd frames;            // One end of make_frame_sockets.
    };

    Router(EventLoop& loop, std::vector<Port> ports);

private:
    struct Listener {
        int family;
        std::uint8_t protocol;
        Fd socket;
    };
    struct Sender {
        int family;
        std::uint32_t uid, gid;

        auto operator<=>(const Sender&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
    };

    bool pass_out(const Port& port);
    bool pass_in(const Listener& listener);
    const Fd& socket_of(const Sender& sender);

    std::vector<Port> ports_;
    std::vector<Listener> listeners_;
    std::map<Sender, Fd> senders_;
    std::vector<EventLoop::Watch> watches_;
    std::vector<char> frame_;
};

}  // namespace runcell::net
