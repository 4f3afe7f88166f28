#include "guest/streams.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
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
        End& end = ends_.emplace_back();
        end.stream = stream;
        end.fd = std::move(pair.first);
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
    if (std::exchange(end.is_dormant, false))
        end.fd = open_file(path_through_proc(end.fd), O_WRONLY | O_NONBLOCK);
    if (!end.fd) return;
    const auto notify = [this, &end] {
        let_go(end);
        const auto done = on_relay_done;
        done();
    };
    if (end.stream.input && !finished_)
        end.input.emplace(loop_, duplicate(connection.get()), duplicate(end.fd.get()), notify);
    if (end.stream.output) end.output.emplace(loop_, duplicate(end.fd.get()), std::move(connection), notify);
    if (finished_) finish();
    let_go(end);
}

// The process sees the end of a pipe only once this is closed too.
void Streams::let_go(End& end) const {
    if (!end.idle()) return;
    end.is_dormant = !end.stream.output && !finished_;
    end.fd = end.is_dormant ? Fd(::open(path_through_proc(end.fd).c_str(), O_PATH | O_CLOEXEC)) : Fd();
}

void Streams::finish() {
    finished_ = true;
    terminal_slave_ = Fd();
    for (End& end : ends_) {
        if (end.input) {
            end.input.reset();
            let_go(end);
        }
        if (end.output) end.output->finish();
    }
}

void Streams::detach() {
    for (End& end : ends_) {
        end.input.reset();
        end.output.reset();
        if (!end.stream.output || !end.fd) continue;
        set_nonblocking(end.fd);
        char discarded[4096];
        while (::read(end.fd.get(), discarded, sizeof discarded) > 0) continue;
    }
}

protocol::Held Streams::describe() const {
    if (descriptors_.size() > 3)
        fail("it has descriptors from --preserve-fds, which a clone could not be given");
    return {.merged_output = ends_.size() == 2};
}

bool Streams::idle() const {
    return std::ranges::all_of(ends_, &End::idle);
}

}  // namespace runcell::guest
