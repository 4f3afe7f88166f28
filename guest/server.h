#pragma once

#include <map>
#include <string>

#include "base/channel.h"
#include "base/event_loop.h"
#include "guest/container.h"
#include "guest/machine_size.h"
#include "guest/memory_budget.h"
#include "guest/network/network.h"
#include "guest/task.h"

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
        std::uint64_t number = 0;  // In the order in which the host connected.
    };

    void accept();
    void answer(int caller);
    void handle(const protocol::CreateContainer& request, Channel& host);
    void handle(const protocol::ExecProcess& request, Channel& host);
    void handle(const protocol::AttachStream& request, Channel& host);
    void handle(const protocol::SignalContainer& request, Channel& host);
    void handle(const protocol::UpdateResources& request, Channel& host);
    void handle(const protocol::FreezeContainer& request, Channel& host);
    void handle(const protocol::ReadStats& request, Channel& host);
    void handle(const protocol::ListProcesses& request, Channel& host);
    void handle(const protocol::HoldContainer& request, Channel& host);
    void resume(Channel host) noexcept;

    protocol::ProcessId add_task(const std::shared_ptr<Container>& owner,
                                 const std::vector<protocol::Stream>& streams, bool terminal,
                                 const Task::Spawn& spawn, Channel& host);
    void resize(const Container* joining = nullptr);
    void refuse_if_paused() const;
    std::shared_ptr<Container> find_container(const std::string& id);
    std::vector<const Container*> living_containers();

    EventLoop loop_;
    StreamRouter router_{loop_};
    Network network_{loop_, router_};
    Fd listener_;
    EventLoop::Watch listener_watch_;
    std::map<int, Caller> callers_;  // Those whose request has yet to come, by descriptor.
    std::unique_ptr<ContainerCgroup> spare_cgroup_ = std::make_unique<ContainerCgroup>(0);
    unsigned cgroups_made_ = 1;
    const container::Cgroup all_containers_ = container::Cgroup::locate({.path = "/containers"});
    bool paused_ = false;
    std::uint64_t last_caller_ = 0, answering_ = 0, last_to_pause_or_resume_ = 0;
    MachineSize size_;
    MemoryBudget memory_{loop_, all_containers_, spare_cgroup_->cgroup};
    std::shared_ptr<Container> first_;  // Its limits are the machine's, so it is never taken apart.
    std::map<std::string, std::weak_ptr<Container>> containers_;  // Each lasts as long as it has a task.
    std::map<protocol::ProcessId, Task> tasks_;
    protocol::ProcessId last_task_ = 0;
};

}  // namespace runcell::guest
