#include "net/endpoint.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <cstring>

namespace runcell::net {
namespace {

int family_of(const Endpoint& endpoint) {
    return endpoint.is_v6 != 0 ? AF_INET6 : AF_INET;
}

void set_option(const Fd& socket, int level, int name, int value) {
    check(::setsockopt(socket.get(), level, name, &value, sizeof value), "set a socket option");
}

Fd open_socket(int type, const Endpoint& endpoint) {
    Fd socket(check(::socket(family_of(endpoint), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
    // A relay passes on what it gets: whoever wrote it has chosen how to batch it.
    if (type == SOCK_STREAM) set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
}

}  // namespace

SocketAddress::SocketAddress(const Endpoint& endpoint) {
    const auto store = [&](auto address, auto field) {
        std::memcpy(&(address.*field), endpoint.address.data(), sizeof(address.*field));
        std::memcpy(&storage, &address, size = sizeof address);
    };
    if (endpoint.is_v6 != 0) {
        store(sockaddr_in6{AF_INET6, htons(endpoint.port)}, &sockaddr_in6::sin6_addr);
    } else {
        store(sockaddr_in{AF_INET, htons(endpoint.port)}, &sockaddr_in::sin_addr);
    }
}

Endpoint SocketAddress::endpoint() const {
    sockaddr_in v4{};
    sockaddr_in6 v6{};
    std::memcpy(&v4, &storage, sizeof v4);
    std::memcpy(&v6, &storage, sizeof v6);
    Endpoint endpoint{.port = ntohs(v4.sin_port)};  // In the same place for both.
    if (storage.ss_family == AF_INET) {
        std::memcpy(endpoint.address.data(), &v4.sin_addr, sizeof v4.sin_addr);
    } else if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) {
        std::memcpy(endpoint.address.data(), &v6.sin6_addr.s6_addr32[3], sizeof v4.sin_addr);
    } else {
        std::memcpy(endpoint.address.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
        endpoint.is_v6 = 1;
    }
    return endpoint;
}

Endpoint parse_endpoint(const std::string& address, std::uint16_t port) {
    Endpoint endpoint{.port = port, .is_v6 = address.find(':') != std::string::npos};
    if (::inet_pton(family_of(endpoint), address.c_str(), endpoint.address.data()) != 1)
        fail("{} is not an IP address", address);
    return endpoint;
}

std::string to_string(const Endpoint& endpoint) {
    char text[INET6_ADDRSTRLEN] = {};
    const std::string_view address =
        ::inet_ntop(family_of(endpoint), endpoint.address.data(), text, sizeof text);
    return endpoint.is_v6 != 0 ? format("[{}]:{}", address, endpoint.port)
                               : format("{}:{}", address, endpoint.port);
}

std::string_view address_bytes(const Endpoint& endpoint) {
    return {reinterpret_cast<const char*>(endpoint.address.data()),
            endpoint.is_v6 != 0 ? sizeof(in6_addr) : sizeof(in_addr)};
}

bool is_loopback(const Endpoint& endpoint) {
    if (endpoint.is_v6 == 0) return endpoint.address[0] == IN_LOOPBACKNET;
    return std::memcmp(endpoint.address.data(), &in6addr_loopback, sizeof(in6_addr)) == 0;
}

Fd open_server(int type, const Endpoint& endpoint) {
    Fd socket = open_socket(type, endpoint);
    if (type == SOCK_STREAM) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (endpoint.is_v6 != 0) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, endpoint.v6_only != 0 ? 1 : 0);
    SocketAddress address(endpoint);
    const std::string name = to_string(endpoint);
    check(::bind(socket.get(), address.get(), address.size), "bind", name);
    if (type == SOCK_STREAM) check(::listen(socket.get(), SOMAXCONN), "listen on", name);
    return socket;
}

Fd open_client(int type, const Endpoint& endpoint, std::uint32_t mark) {
    Fd socket = open_socket(type, endpoint);
    if (mark != 0)
        check(::setsockopt(socket.get(), SOL_SOCKET, SO_MARK, &mark, sizeof mark), "mark a socket");
    SocketAddress address(endpoint);
    const int code = ::connect(socket.get(), address.get(), address.size) < 0 ? errno : 0;
    if (code != 0 && code != EINPROGRESS) throw SystemError(code, "connect to", to_string(endpoint));
    return socket;
}

Endpoint local_endpoint(const Fd& socket) {
    SocketAddress address;
    check(::getsockname(socket.get(), address.get(), &address.size), "read a socket's address");
    return address.endpoint();
}

Endpoint original_destination(const Fd& connection) {
    constexpr int option = 80;  // SO_ORIGINAL_DST, and IP6T_SO_ORIGINAL_DST.
    const Endpoint local = local_endpoint(connection);
    SocketAddress address;
    const int level = local.is_v6 != 0 ? IPPROTO_IPV6 : IPPROTO_IP;
    return ::getsockopt(connection.get(), level, option, address.get(), &address.size) == 0
               ? address.endpoint()
               : local;
}

}  // namespace runcell::net
