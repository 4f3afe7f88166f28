#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "base/channel.h"
#include "protocol/guest.h"
#include "protocol/monitor.h"

namespace runcell::executor::vm {

// The guest died, or never answered.
class GuestFailed : public std::runtime_error {
    using std::runtime_error::runtime_error;
};

// A command's way to a VM: to its monitor, and through that to its guest.
class GuestLink {
public:
    GuestLink(Channel monitor, std::chrono::seconds timeout)
        : monitor_(std::move(monitor)), timeout_(timeout) {}
    GuestLink(const Fd& state_folder, std::chrono::seconds timeout);

    void introduce(const protocol::Owner& owner, const Fd& pidfd) const {
        monitor_.send(owner, {pidfd.get()});
    }
    void tell_monitor(const protocol::MonitorRequest& request, const std::vector<int>& fds = {}) const;

    template <class Reply = Done>
    Reply ask_monitor(const protocol::MonitorRequest& request, const std::vector<int>& fds = {}) {
        tell_monitor(request, fds);
        return monitor_.receive<Reply>(timeout_);
    }

    // For a longer exchange.
    Channel& monitor() { return monitor_; }
    std::chrono::seconds timeout() const { return timeout_; }

    void await_guest();

    // Bridges the far end of a socket pair, whose near end then leads to the guest's init.
    void connect(Fd far_end) const { tell_monitor(protocol::ConnectToGuest{}, {far_end.get()}); }
    Channel connect() const;

    template <class Reply>
    Reply ask_guest(const protocol::Request& request) const {
        Channel connection = connect();
        connection.send(request);
        return connection.receive<Reply>(timeout_);
    }

    // Returns when the guest has answered with Done and closed the connection. If the VM is paused, the guest
    // acts on the request when it is resumed, and its answer is lost.
    void deliver(const protocol::Request& request, const std::function<bool()>& is_paused) const;

    // Ends a VM that has failed to answer, and returns once its fault file is written.
    void abort(const std::string& reason) noexcept;

private:
    Channel monitor_;
    std::chrono::seconds timeout_;
};

// What the monitor left as the reason why the VM ended.
std::string read_fault(const Fd& state_folder);

}  // namespace runcell::executor::vm
