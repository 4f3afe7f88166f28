// As much of netlink as the network needs. The guest's init is static, and Debian has no static libmnl.
#pragma once

#include <linux/netlink.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string>
#include <vector>

#include "base/fd.h"

namespace runcell::net::netlink {

// A message's body is its fixed header and then its attributes, so these results are simply joined.
template <class T>
std::string bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}
std::string attribute(std::uint16_t type, std::string_view payload);
std::string nested(std::uint16_t type, std::string_view attributes);
std::string text(std::uint16_t type, std::string_view value);
std::string number(std::uint16_t type, std::uint32_t value);

// The front of some bytes as a T, with zeros for any that are missing.
template <class T>
T front(std::string_view bytes) {
    T value{};
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
}

// Borrows the bytes. One that is absent reads as empty, or as zero.
class Attributes {
public:
    Attributes(std::string_view body, std::size_t header_size);

    std::string_view operator[](std::uint16_t type) const;
    std::uint32_t number(std::uint16_t type) const { return front<std::uint32_t>((*this)[type]); }
    std::string text(std::uint16_t type) const;

    std::vector<std::string_view> all() const;  // The payloads of a list.

    std::string only(std::initializer_list<std::uint16_t> types) const;  // Encoded again.

private:
    std::vector<std::pair<std::uint16_t, std::string_view>> items_;
};

struct Request {
    std::uint16_t type = 0;
    std::uint16_t flags = 0;
    std::string body;
    std::string action;  // For the error.
};

// It belongs for good to the network namespace in which it was made.
class Socket {
public:
    explicit Socket(int protocol);
    const Fd& fd() const { return socket_; }

    // Sends them as one datagram, and throws a SystemError for the first that fails.
    void perform(const std::vector<Request>& requests) const;
    void perform(const Request& request) const { perform(std::vector{request}); }

    std::vector<std::string> dump(std::uint16_t type, std::string body) const;  // The replies' bodies.

    void subscribe(std::initializer_list<unsigned> groups) const;
    bool discard_events() const;  // Says whether there were any.

private:
    void send(const std::vector<Request>& requests) const;

    Fd socket_;
};

}  // namespace runcell::net::netlink
