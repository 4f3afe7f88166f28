#pragma once

#include "protocol/network.h"
#include "sandbox/jail.h"

namespace runcell::executor {

std::string find_slirp();

// For a container on the host's network: slirp4netns turns the guest's frames into ordinary sockets. It
// parses all that the guest sends, so it is jailed as QEMU is. It gets no tap and changes nothing.
class Uplink {
public:
    explicit Uplink(bool reaches_host_loopback);

    Fd take_frames() { return std::move(frames_); }
    const Process& process() const { return jail_->warden(); }

    static constexpr const char* gateway = "198.19.254.2";  // It stands for the host's loopback.

    static protocol::NetworkState guest_state();
    static protocol::Endpoint guest_address(bool is_v6);

private:
    void connect();

    Pipe output_ = make_pipe();
    std::optional<sandbox::Jail> jail_;
    Fd frames_;
};

}  // namespace runcell::executor
