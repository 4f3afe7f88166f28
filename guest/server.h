#pragma once

#include <map>
#include <string>

#include "base/channel.h"
#include "base/event_loop.h"
#include "guest/network.h"
#include "guest/task.h"
#include "guest/tenant.h"

namespace runcell::guest {

// Accepts the host's connections and acts on the request that opens each.
class Server {
public:
    Server();
    void run();

private:
    struct Caller {
        Channel channel;
        EventLoop::Watch watch;
    };

    void accept();
    void answer(int caller);
    void handle(const protocol::CreateContainer& request, Channel& host);
    void handle(const protocol::ExecProcess& request, Channel& host);
    void handle(const protocol::AttachStream& request, Channel& host);
    void handle(const protocol::SignalContainer& request, Channel& host);
    void handle(const protocol::UpdateResources& request, Channel& host);
    void handle(const protocol::ReadStats& request, Channel& host);
    void handle(const protocol::ListProcesses& request, Channel& host);

    protocol::ProcessId add_task(Tenant& tenant, const std::vector<protocol::Stream>& streams, bool terminal,
                                 const Task::Spawn& spawn, Channel& host);
    Tenant& tenant(const std::string& id);

    EventLoop loop_;
    Switchboard switchboard_{loop_};
    Network network_{loop_, switchboard_};
    Fd listener_;
    EventLoop::Watch listener_watch_;
    std::map<int, Caller> callers_;  // Those whose request has yet to come, by descriptor.
    std::optional<Berth> spare_berth_{0};
    unsigned berths_made_ = 1;
    std::map<std::string, Tenant> tenants_;
    std::map<protocol::ProcessId, Task> tasks_;
    protocol::ProcessId last_task_ = 0;
};

}  // namespace runcell::guest
