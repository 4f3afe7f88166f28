#include "base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"

namespace runcell {
namespace {

ssize_t when_ready(int fd, short events, std::invocable auto transfer) {
    for (;;) {
        const ssize_t count = uninterrupted(transfer);
        if (count >= 0 || errno != EAGAIN) return count;
        pollfd wanted{fd, events, 0};
        check(uninterrupted([&] { return ::poll(&wanted, 1, -1); }), "poll");
    }
}

}  // namespace

Fd::~Fd() {
    if (fd_ >= 0) ::close(fd_);
}

Fd duplicate(int fd, int lowest) {
    return Fd(check(::fcntl(fd, F_DUPFD_CLOEXEC, lowest), "duplicate a descriptor"));
}

Pipe make_pipe() {
    int ends[2];
    check(::pipe2(ends, O_CLOEXEC), "make a pipe");
    return {Fd(ends[0]), Fd(ends[1])};
}

void set_nonblocking(const Fd& fd) {
    const int flags = check(::fcntl(fd.get(), F_GETFL), "read descriptor flags");
    check(::fcntl(fd.get(), F_SETFL, flags | O_NONBLOCK), "set descriptor flags");
}

Fd make_event() {
    return Fd(check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"));
}

void signal_event(const Fd& event) {
    // A full counter is already signalled.
    if (::eventfd_write(event.get(), 1) < 0 && errno != EAGAIN) throw SystemError(errno, "signal an eventfd");
}

bool clear_event(const Fd& event) {
    eventfd_t count = 0;
    return ::eventfd_read(event.get(), &count) == 0;
}

std::size_t read_some(int fd, std::span<char> buffer) {
    return check(when_ready(fd, POLLIN, [&] { return ::read(fd, buffer.data(), buffer.size()); }), "read");
}

void write_all(int fd, std::string_view bytes) {
    const auto write_some = [&] { return ::write(fd, bytes.data(), bytes.size()); };
    while (!bytes.empty()) bytes.remove_prefix(check(when_ready(fd, POLLOUT, write_some), "write"));
}

std::optional<std::size_t> wait_readable(std::initializer_list<int> fds, Timeout timeout) {
    std::vector<pollfd> wanted;
    for (const int fd : fds) wanted.push_back({fd, POLLIN, 0});
    const int milliseconds = timeout ? static_cast<int>(std::max<long>(timeout->count(), 0)) : -1;
    check(uninterrupted([&] { return ::poll(wanted.data(), wanted.size(), milliseconds); }), "poll");
    for (std::size_t index = 0; index < wanted.size(); ++index) {
        if (wanted[index].revents != 0) return index;
    }
    return std::nullopt;
}

void close_all_except(std::vector<int> keep) {
    std::sort(keep.begin(), keep.end());
    int first = 3;
    for (const int kept : keep) {
        if (kept > first) check(::close_range(first, kept - 1, 0), "close descriptors");
        first = std::max(first, kept + 1);
    }
    check(::close_range(first, ~0U, 0), "close descriptors");
}

void replace_standard_streams(const Fd& target) {
    for (int stream = 0; stream < 3; ++stream)
        check(::dup2(target.get(), stream), "replace a standard stream");
}

}  // namespace runcell
