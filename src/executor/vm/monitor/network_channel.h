// The host's end of the guest's network channel. The supervisor's orders and the relay's share it, and each
// gets the reports that concern it. The supervisor is not confined, so it gets no byte as the guest wrote it.
#pragma once

#include "base/async_channel.h"
#include "protocol/network.h"

namespace runcell::executor::vm {

class NetworkChannel {
public:
    using ConnectToGuest = std::function<void(Fd stream)>;

    NetworkChannel(EventLoop& loop, Fd supervisor, Fd relay, ConnectToGuest connect);

    void open();  // Most VMs never need the connection, so it is made when either side has something to say.

private:
    void hear_guest(std::string_view bytes);
    void tell_supervisor(std::string_view failure);

    ConnectToGuest connect_;
    Fd far_end_;
    AsyncChannel guest_, supervisor_, relay_;
    bool configuring_ = false;
};

}  // namespace runcell::executor::vm
