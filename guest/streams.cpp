#include "guest/streams.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/socket.h"

namespace runcell::guest {
namespace {

// Ours first, then the process's. A pipe where possible, since a socket cannot be opened as /dev/stdout.
std::pair<Fd, Fd> make_ends(const protocol::Stream& stream) {
    if (stream.input && stream.output) return make_socket_pair();
    Pipe pipe = make_pipe();
    if (stream.input) return {std::move(pipe.write), std::move(pipe.read)};
    return {std::move(pipe.read), std::move(pipe.write)};
}

}  // namespace

Streams::Streams(EventLoop& loop, const std::vector<protocol::Stream>& streams, bool terminal) : loop_(loop) {
    for (const protocol::Stream& stream : streams) {
        std::pair<Fd, Fd> pair =
            terminal && ends_.empty() ? std::pair(Fd(), duplicate(STDIN_FILENO)) : make_ends(stream);
        for (const std::int32_t number : stream.descriptors) {
            descriptors_.resize(std::max<std::size_t>(descriptors_.size(), number + 1));
            descriptors_.at(number) = pair.second.get();
        }
        ends_.push_back({stream, std::move(pair.first)});
        process_ends_.push_back(std::move(pair.second));
    }
}

void Streams::use_terminal(Fd master) {
    // Held open, or the master would report its end whenever the process closed the last slave.
    terminal_slave_ =
        Fd(check(::ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal"));
    ends_.at(0).fd = duplicate(master.get());
    terminal_ = std::move(master);
}

void Streams::attach(std::size_t index, Fd connection) {
    End& end = ends_.at(index);
    const Fd ours = std::move(end.fd);
    const auto notify = [this] {
        const auto done = on_relay_done;
        done();
    };
    if (end.stream.input && !finished_)
        inputs_.emplace_back(loop_, duplicate(connection.get()), duplicate(ours.get()), notify);
    if (end.stream.output) outputs_.emplace_back(loop_, duplicate(ours.get()), std::move(connection), notify);
    if (finished_) finish();
}

void Streams::finish() {
    finished_ = true;
    terminal_slave_ = Fd();
    inputs_.clear();
    for (Relay& output : outputs_) output.finish();
}

bool Streams::idle() const {
    return std::ranges::all_of(inputs_, &Relay::done) && std::ranges::all_of(outputs_, &Relay::done);
}

}  // namespace runcell::guest
