#include "executor/vm/control/guest_link.h"

#include "base/file.h"
#include "base/socket.h"

namespace runcell::executor::vm {

GuestLink::GuestLink(const Fd& state_folder, std::chrono::seconds timeout) : timeout_(timeout) {
    try {
        monitor_ = Channel(connect_at(state_folder, protocol::monitor_socket));
    } catch (const SystemError& error) {
        if (error.code() == ECONNREFUSED) throw ChannelBroken("container not running");
        throw;
    }
}

void GuestLink::tell_monitor(const protocol::MonitorRequest& request, const std::vector<int>& fds) const {
    monitor_.send(request, fds);
}

void GuestLink::deliver(const protocol::Request& request, const std::function<bool()>& is_paused) const {
    constexpr std::chrono::milliseconds pause{100};
    Channel connection = connect();
    connection.send(request);
    std::chrono::milliseconds left = timeout_;
    const auto hears_before_pause = [&] {
        for (; !is_paused(); left -= pause) {
            if (left <= pause || wait_readable({connection.socket().get()}, pause)) return true;
        }
        return false;
    };
    if (hears_before_pause()) connection.receive<Done>(left);
    if (hears_before_pause()) connection.receive_unless_closed<Done>(left);
}

void GuestLink::await_guest() {
    tell_monitor(protocol::AwaitGuest{});
    phases::adopt(monitor_.receive<phases::Spans>(timeout_));
}

Channel GuestLink::connect() const {
    std::pair<Fd, Fd> ends = make_socket_pair();
    connect(std::move(ends.second));
    return Channel(std::move(ends.first), protocol::reply_limit);
}

void GuestLink::abort(const std::string& reason) noexcept {
    try {
        tell_monitor(protocol::AbortGuest{reason});
        while (monitor_.receive_unless_closed<Done>(std::chrono::seconds(2))) {
        }
    } catch (const std::exception&) {
        // It has ended already, or is stuck and will be killed.
    }
}

std::string read_fault(const Fd& state_folder) {
    const Fd file = open_if_exists(protocol::fault_file, O_RDONLY, state_folder.get());
    char buffer[8192];
    return {buffer, file ? read_some(file.get(), buffer) : 0};
}

}  // namespace runcell::executor::vm
