#pragma once

#include <map>
#include <vector>

#include "base/async_channel.h"
#include "guest/network/links.h"
#include "guest/network/listeners.h"
#include "guest/network/redirector.h"
#include "guest/network/resolver.h"
#include "guest/network/stream_router.h"

namespace runcell::guest {

// The guest's end of the network's channel. It does nothing until the host opens that, or a workload listens.
class Network {
public:
    Network(EventLoop& loop, StreamRouter& router);

    void start_afresh();  // In a clone, which has a new host. Only the workload's sockets stay.

    // Whether what no socket on the loopback wants goes on to the host's.
    void share_host_loopback(bool shared);

private:
    struct HostPort {
        Fd listener;
        Acceptor::Watch watch;
    };

    void obey(std::string_view order);
    void configure(const protocol::Configure& order);
    void stand_in_for(const std::vector<net::Endpoint>& addresses);
    void report_listeners();
    void connect_inbound(const net::Endpoint& target, Fd connection);

    EventLoop& loop_;
    StreamRouter& router_;
    Links links_;
    Redirector redirector_;
    AsyncChannel channel_;
    ListenerWatch listener_watch_;
    std::map<net::Endpoint, Resolver> resolvers_;
    std::map<net::Endpoint, HostPort> host_ports_;
    bool shares_host_loopback_ = false;
    bool configured_ = false;
    bool listeners_changed_ = false;
    bool awaits_mirror_ = false;
};

}  // namespace runcell::guest
