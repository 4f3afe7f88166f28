#pragma once

#include <functional>
#include <list>
#include <vector>

#include "guest/relay.h"
#include "protocol/messages.h"

namespace runcell::guest {

// A process's descriptors in the guest, and the relays that tie them to the host.
class Streams {
public:
    // With `terminal`, the first stream waits for use_terminal.
    Streams(EventLoop& loop, const std::vector<protocol::Stream>& streams, bool terminal);

    // For the process, by descriptor number. Valid until close_process_ends.
    const std::vector<int>& descriptors() const { return descriptors_; }
    void close_process_ends() { process_ends_.clear(); }

    void use_terminal(Fd master);
    const Fd& terminal() const { return terminal_; }

    void attach(std::size_t index, Fd connection);
    void finish();  // The process has exited.

    bool idle() const;
    std::function<void()> on_relay_done;  // May destroy this.

private:
    struct End {
        protocol::Stream stream;
        Fd fd;
    };

    EventLoop& loop_;
    std::vector<End> ends_;
    std::vector<Fd> process_ends_;
    std::vector<int> descriptors_;
    Fd terminal_;
    Fd terminal_slave_;
    std::list<Relay> inputs_, outputs_;
    bool finished_ = false;
};

}  // namespace runcell::guest
