#pragma once

#include <map>
#include <string>
#include <vector>

#include "net/netlink/netlink.h"
#include "protocol/network.h"

namespace runcell::guest {

// The guest's copy of the host namespace's interfaces, each a VLAN of the one network device.
class Links {
public:
    // Moves this process to a new network namespace, so that no container sees the device itself.
    Links();

    // Changes only what the host has changed, and so keeps what a workload has. What fails is tried again
    // next time. Returns the first failure, if any.
    std::string apply(const protocol::NetworkState& state);

private:
    struct Copy {
        protocol::Link original;  // As last applied.
        int index = 0;
    };

    int trunk();
    Copy create(const protocol::Link& link);
    void update(Copy& copy, const protocol::Link& link) const;
    int index_of(int link) const;
    void send(const protocol::NetworkEntry& entry, bool adding) const;

    net::netlink::Socket outer_;  // In the namespace that has the device.
    net::netlink::Socket inner_;
    int trunk_ = 0;
    std::map<int, Copy> copies_;  // By the host's index.
    std::vector<protocol::NetworkEntry> entries_;
};

}  // namespace runcell::guest
