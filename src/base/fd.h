#pragma once

#include <chrono>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace runcell {

// A descriptor has one owner and is close-on-exec from birth. `Fd` hands it over; `const Fd&` lends it.
class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Fd& operator=(Fd other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Fd();

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }
    int release() { return std::exchange(fd_, -1); }

private:
    int fd_ = -1;
};

struct Pipe {
    Fd read;
    Fd write;
};

using Timeout = std::optional<std::chrono::milliseconds>;  // None waits for ever.

Fd duplicate(int fd, int lowest = 3);
Pipe make_pipe();
void set_nonblocking(const Fd& fd);

Fd make_event();  // A non-blocking eventfd.
void signal_event(const Fd& event);
bool clear_event(const Fd& event);  // Says whether it had been signalled.

// These two wait even on a non-blocking descriptor. read_some returns 0 at the end of input.
std::size_t read_some(int fd, std::span<char> buffer);
void write_all(int fd, std::string_view bytes);

// Returns the index of the first descriptor that is readable or hung up; none on a timeout.
std::optional<std::size_t> wait_readable(std::initializer_list<int> fds, Timeout timeout = {});

// Closes every descriptor above 2 that is not listed. For a child that never returns to their owners.
void close_all_except(std::vector<int> keep);

// Points descriptors 0 to 2 at `target`, so that a lasting process holds none of its caller's streams.
void replace_standard_streams(const Fd& target);

}  // namespace runcell
