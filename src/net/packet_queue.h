// Passes the IP packets of this network namespace through a gate, by way of netfilter's queue.
#pragma once

#include "net/gate.h"
#include "net/netlink.h"

namespace runcell::net {

// If its process is killed, the rules stay, and nothing more gets out.
class PacketQueue {
public:
    explicit PacketQueue(Gate& gate);
    PacketQueue(const PacketQueue&) = delete;
    PacketQueue& operator=(const PacketQueue&) = delete;

    void open_up() const;  // Once the workload has ended.

private:
    void judge();
    void inject(const std::string& packet) const;

    Gate& gate_;
    netlink::Socket rules_, queue_;
    std::uint16_t number_;
    Fd raw_v4_, raw_v6_;
    EventLoop::Watch watch_;
};

}  // namespace runcell::net
