// What the processes beside a monitor have in common. They make the sockets and taps that the monitor may
// not, and hand them over: none of them reads a stream, nor a frame unless there is a policy.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "base/process.h"
#include "executor/executor.h"
#include "protocol/monitor.h"

namespace runcell::executor::vm {

class MonitorLink {
public:
    using Wait = std::function<void(const Fd&)>;  // Returns once an answer has begun to come.

    explicit MonitorLink(
        Fd socket, Wait wait = [](const Fd& fd) { wait_readable({fd.get()}); })
        : channel_(std::move(socket), 4096), wait_(std::move(wait)) {}

    const Fd& socket() const { return channel_.socket(); }  // Readable only once the monitor has ended.

    template <class Reply = Done>
    Reply ask(const protocol::MonitorRequest& request, const std::vector<int>& fds = {}) {
        channel_.send(request, fds);
        return await<Reply>();
    }

    template <class Reply = Done>
    Reply await() {
        wait_(socket());
        return channel_.receive<Reply>(std::chrono::seconds(1));
    }

    // Bridges a stream to the guest's stream router. False if the VM has too many.
    bool relay(const Fd& stream, const protocol::StreamHeader& header) {
        return ask<bool>(protocol::RelayToGuest{header}, {stream.get()});
    }

    void end_vm(const std::string& reason) const;

private:
    Channel channel_;
    Wait wait_;
};

// A guest can cause these, so each is logged once and there is an end to them.
class NetworkWarnings {
public:
    void add(const std::string& message);

private:
    std::set<std::string> logged_;
};

// `body` runs in the container's cgroup, with no descriptor but those `kept`. It ends with the monitor.
// If it fails, it tells its parent, or else the log.
Child spawn_helper(const char* name, const Subject& subject, const oci::Process& process,
                   std::vector<int> kept, const std::function<void(Channel& parent, MonitorLink&)>& body);

}  // namespace runcell::executor::vm
