#include "executor/vm/stand_in/host_streams.h"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <memory>

#include "base/socket.h"

namespace runcell::executor::vm {
namespace {

bool same_open_file(int first, int second) {
    const pid_t self = ::getpid();
    return ::syscall(SYS_kcmp, self, self, KCMP_FILE, first, second) == 0;
}

void copy(int from, int to) {
    constexpr std::size_t size = 64 << 10;  // What a pipe holds.
    const auto buffer = std::make_unique_for_overwrite<char[]>(size);
    try {
        while (const std::size_t count = read_some(from, {buffer.get(), size}))
            write_all(to, {buffer.get(), count});
    } catch (const SystemError&) {
        // One side has gone. The caller ends the other, and the workload sees EOF or EPIPE.
    }
}

// A stream in one direction has its descriptors to itself. Closing them passes its end on to the caller.
void release(const protocol::Stream& stream) {
    if (stream.input && stream.output) return;
    for (const int descriptor : stream.descriptors) ::close(descriptor);
}

}  // namespace

HostStreams::HostStreams(int descriptors, bool terminal, std::optional<bool> merged_output) {
    if (terminal) {
        layout_ = {{{0, 1, 2}, true, true}};
    } else if (merged_output ? *merged_output : same_open_file(STDOUT_FILENO, STDERR_FILENO)) {
        layout_ = {{{0}, true, false},
                   {{1, 2}, false, true}};  // One pipe keeps their order, as 2>&1 promises.
    } else {
        layout_ = {{{0}, true, false}, {{1}, false, true}, {{2}, false, true}};
    }
    for (int descriptor = 3; descriptor < descriptors; ++descriptor) {
        int listens = 0;
        socklen_t size = sizeof listens;
        if (::getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens != 0) {
            fail("descriptor {} is a listening socket, and only a stream of bytes can cross into a VM",
                 descriptor);
        }
        const int access = check(::fcntl(descriptor, F_GETFL), "read descriptor flags") & O_ACCMODE;
        layout_.push_back({{descriptor}, access != O_WRONLY, access != O_RDONLY});
    }
    for (std::size_t index = 0; index < layout_.size(); ++index) {
        std::pair<Fd, Fd> ends = make_socket_pair();
        connections_.emplace_back(std::move(ends.first));
        far_ends_.push_back(std::move(ends.second));
    }
}

void HostStreams::connect(const GuestLink& link) {
    for (Fd& end : far_ends_) link.connect(std::move(end));
}

void HostStreams::attach(protocol::ProcessId process) {
    for (std::size_t index = 0; index < connections_.size(); ++index) {
        connections_[index].send(protocol::Request(protocol::AttachStream{process, index}));
    }
}

std::vector<int> HostStreams::descriptors_in_use() const {
    std::vector<int> descriptors;
    for (std::size_t index = 0; index < layout_.size(); ++index) {
        descriptors.push_back(connections_[index].socket().get());
        descriptors.push_back(layout_[index].descriptors.front());
    }
    return descriptors;
}

void HostStreams::start_output() {
    for (std::size_t index = 0; index < layout_.size(); ++index) {
        if (!layout_[index].output) continue;
        outputs_.emplace_back([stream = layout_[index], guest = connections_[index].socket().get()] {
            copy(guest, stream.descriptors.front());
            ::shutdown(guest, stream.input ? SHUT_RD : SHUT_RDWR);
            release(stream);
        });
    }
}

void HostStreams::start_input() {
    for (std::size_t index = 0; index < layout_.size(); ++index) {
        if (!layout_[index].input) continue;
        std::thread([stream = layout_[index], guest = connections_[index].socket().get()] {
            copy(stream.descriptors.front(), guest);
            ::shutdown(guest, SHUT_WR);
            release(stream);
        }).detach();
    }
}

void HostStreams::drain_output() {
    for (std::thread& output : std::exchange(outputs_, {})) output.join();
}

}  // namespace runcell::executor::vm
