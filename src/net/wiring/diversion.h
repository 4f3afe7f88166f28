// Gives an interface's traffic to a tap. The namespace keeps its addresses, and the connections that it
// opens itself: Docker's resolver asks the outside from there.
#pragma once

#include <string>

#include "net/netlink/netlink.h"
#include "protocol/network.h"

namespace runcell::net {

// Leaves nothing behind in the namespace when it fails, when it goes, or when its process is killed.
class Diversion {
public:
    // The filter's socket, from nft::open_socket, must outlive the diversion.
    Diversion(const protocol::Link& link, const netlink::Socket& routes, const netlink::Socket& filter);
    Diversion(const Diversion&) = delete;
    Diversion& operator=(const Diversion&) = delete;
    ~Diversion();

    static bool is_possible();  // It takes netfilter's egress hook.

    // It has offloads if the link has.
    const Fd& tap() const { return tap_; }
    int tap_index() const { return tap_index_; }

private:
    const netlink::Socket& filter_;
    std::string table_;
    Fd tap_;
    int tap_index_ = 0;
};

}  // namespace runcell::net
