#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "base/relay.h"
#include "protocol/guest.h"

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

    // In a clone: drops the connections, and the output that was meant for them. Each can be attached again.
    void detach();
    protocol::Held describe() const;  // Throws if they could not be.

    bool idle() const;
    std::function<void()> on_relay_done;  // May destroy this.

private:
    struct End {
        protocol::Stream stream;
        Fd fd;
        bool is_dormant = false;  // An input pipe at its end, held as a path so that it can be opened again.
        std::optional<Relay> input, output;

        bool idle() const { return (!input || input->done()) && (!output || output->done()); }
    };

    void let_go(End& end) const;

    EventLoop& loop_;
    std::deque<End> ends_;
    std::vector<Fd> process_ends_;
    std::vector<int> descriptors_;
    Fd terminal_;
    Fd terminal_slave_;
    bool finished_ = false;
};

}  // namespace runcell::guest
