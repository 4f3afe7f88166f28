// Carries whole Ethernet frames between a workload and its network, through a gate.
#pragma once

#include <memory>

#include "net/gate.h"

namespace runcell::net {

std::pair<Fd, Fd> make_frame_sockets();

class Sieve {
public:
    // Neither descriptor may block. It borrows `outside`.
    Sieve(Gate& gate, Fd inside, const Fd& outside);
    Sieve(const Sieve&) = delete;
    Sieve& operator=(const Sieve&) = delete;

private:
    struct Side {
        const Fd& frames;
        std::string
            waiting;  // A frame for this side, which had no room. Nothing more is read for it meanwhile.
        EventLoop::Watch watch;
    };

    void on_ready(Side& side, Side& other, std::uint32_t events);
    bool passes(std::string_view frame, bool leaving);

    Gate& gate_;
    std::shared_ptr<Fd> inside_frames_;  // An answer to a query may come after the sieve has gone.
    Side inside_, outside_;
};

}  // namespace runcell::net
