#pragma once

#include <list>
#include <string>
#include <vector>

#include "base/async_channel.h"
#include "guest/network/stream_router.h"
#include "oci/spec.h"

namespace runcell::guest {

// Stands in for the host's Unix sockets that one container binds.
class SocketRelay {
public:
    // Points the spec's mounts at those destinations to sockets in the guest, of the same owner and mode.
    SocketRelay(EventLoop& loop, StreamRouter& router, const protocol::BoundSockets& sockets,
                oci::Spec& spec);
    SocketRelay(const SocketRelay&) = delete;
    SocketRelay& operator=(const SocketRelay&) = delete;
    ~SocketRelay();

    void await_new_channel(protocol::Ticket ticket);

private:
    struct Listener {
        Fd socket;
        Acceptor::Watch watch;
    };

    void dial(std::uint32_t index, Fd client);

    StreamRouter& router_;
    std::string folder_;
    protocol::Ticket channel_ticket_ = 0;
    AsyncChannel channel_;
    std::list<Listener> listeners_;
};

}  // namespace runcell::guest
