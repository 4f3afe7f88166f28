// IP sockets, by the addresses that the protocol carries. All of them are non-blocking.
#pragma once

#include <sys/socket.h>

#include <string>

#include "base/fd.h"
#include "protocol/network.h"

namespace runcell::net {

using protocol::Endpoint;

struct SocketAddress {
    SocketAddress() = default;  // With room for whatever a call puts there.
    explicit SocketAddress(const Endpoint& endpoint);

    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
    Endpoint endpoint() const;  // An IPv4 address that IPv6 has mapped comes out as IPv4.

    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
};

Endpoint parse_endpoint(const std::string& address, std::uint16_t port = 0);
std::string to_string(const Endpoint& endpoint);
std::string_view address_bytes(const Endpoint& endpoint);
bool is_loopback(const Endpoint& endpoint);

// `type` is SOCK_STREAM or SOCK_DGRAM. A stream listens, or has begun to connect.
Fd open_server(int type, const Endpoint& endpoint);
Fd open_client(int type, const Endpoint& endpoint, std::uint32_t mark = 0);

Endpoint local_endpoint(const Fd& socket);
Endpoint original_destination(const Fd& connection);  // Of an accepted one, before any rule changed it.

}  // namespace runcell::net
