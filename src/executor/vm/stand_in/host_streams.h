// The host's end of a guest process's streams.
#pragma once

#include <thread>
#include <vector>

#include "base/fd.h"
#include "executor/vm/control/guest_link.h"
#include "protocol/guest.h"

namespace runcell::executor::vm {

// The runtime prepares it, and the stand-in inherits it and does the copying.
class HostStreams {
public:
    // For the caller's first `descriptors`. With `terminal`, the first three are to be a terminal.
    // Unless told, descriptors 1 and 2 are merged if they are one file.
    HostStreams(int descriptors, bool terminal, std::optional<bool> merged_output);

    const std::vector<protocol::Stream>& layout() const { return layout_; }

    // In the runtime.
    void connect(const GuestLink& link);
    void attach(protocol::ProcessId process);

    // In the stand-in. The caller's descriptors may block and are shared with others, so that
    // O_NONBLOCK cannot be set on them. Each direction therefore has a thread.
    std::vector<int> descriptors_in_use() const;
    void start_output();
    void start_input();
    void drain_output();

private:
    std::vector<protocol::Stream> layout_;
    std::vector<Channel> connections_;
    std::vector<Fd> far_ends_;
    std::vector<std::thread> outputs_;
};

}  // namespace runcell::executor::vm
