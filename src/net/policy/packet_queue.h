// Passes the IP packets of this network namespace through a policy filter, by way of netfilter's queue.
#pragma once

#include "net/netlink/netlink.h"
#include "net/policy/policy_filter.h"

namespace runcell::net {

// If its process is killed, the rules stay, and nothing more gets out.
class PacketQueue {
public:
    explicit PacketQueue(PolicyFilter& policy_filter);
    PacketQueue(const PacketQueue&) = delete;
    PacketQueue& operator=(const PacketQueue&) = delete;

    void open_up() const;  // Once the workload has ended.

private:
    void judge();
    void inject(const std::string& packet) const;

    PolicyFilter& policy_filter_;
    netlink::Socket rules_, queue_;
    std::uint16_t number_;
    Fd raw_v4_, raw_v6_;
    EventLoop::Watch watch_;
};

}  // namespace runcell::net
