#pragma once

#include <functional>

#include "base/event_loop.h"
#include "base/process.h"
#include "guest/container.h"
#include "guest/streams.h"
#include "protocol/guest.h"

namespace runcell::guest {

// A process that the host asked for, and the connection to its stand-in there.
class Task {
public:
    using Spawn = std::function<Child(const std::vector<int>& descriptors)>;

    // Returns once the process waits at the start barrier.
    Task(EventLoop& loop, std::shared_ptr<Container> owner, const std::vector<protocol::Stream>& streams,
         bool terminal, const Spawn& spawn);

    // `on_done` runs when the process, its connection and its streams have all ended, and may destroy this.
    void serve(Channel host, std::function<void()> on_done);

    void attach(std::size_t stream, Fd connection) { streams_.attach(stream, std::move(connection)); }
    void tell(const protocol::Event& event);

    void hang_up();  // Kills the process. May destroy this.

    protocol::Held hold() const;  // Throws unless it could be resumed.
    void resume(Channel host);    // In a clone, with a new stand-in.

private:
    void obey();
    void start(const protocol::StartProcess& command);
    void report_start();
    void report_exit();
    void end_if_done();

    EventLoop& loop_;
    std::shared_ptr<Container> container_;
    Streams streams_;
    Child child_;
    Fd mounts_;
    Channel host_;
    EventLoop::Watch command_watch_, start_watch_, exit_watch_;
    std::function<void()> on_done_;
    bool starting_ = false;
    bool resumed_ = false;  // It is past the start barrier already, and frozen.
    bool exited_ = false;
};

}  // namespace runcell::guest
