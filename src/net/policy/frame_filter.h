// Carries whole Ethernet frames between a workload and its network, through a policy filter.
#pragma once

#include <memory>

#include "net/policy/policy_filter.h"

namespace runcell::net {

std::pair<Fd, Fd> make_frame_sockets();

class FrameFilter {
public:
    // Neither descriptor may block. It borrows `outside`.
    FrameFilter(PolicyFilter& policy_filter, Fd inside, const Fd& outside);
    FrameFilter(const FrameFilter&) = delete;
    FrameFilter& operator=(const FrameFilter&) = delete;

private:
    struct Side {
        const Fd& frames;
        std::string
            waiting;  // A frame for this side, which had no room. Nothing more is read for it meanwhile.
        EventLoop::Watch watch;
    };

    void on_ready(Side& side, Side& other, std::uint32_t events);
    Side* route(std::span<char> frame, bool leaving);  // Where it goes, if anywhere.
    bool may_read(const Side& side) const;

    PolicyFilter& policy_filter_;
    std::shared_ptr<Fd> inside_frames_;  // An answer to a query may come after the frame filter has gone.
    Side inside_, outside_;
};

}  // namespace runcell::net
