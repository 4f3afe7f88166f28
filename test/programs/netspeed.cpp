// The benchmark's TCP work. The client prints a marker after each part, as test/bench/file-work does.
//
//     netspeed serve|call ADDRESS
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <cstdio>

#include "base/socket.h"
#include "base/text.h"
#include "net/endpoint.h"

namespace runcell {
namespace {

constexpr std::uint16_t port = 5001;
constexpr std::size_t bulk = 32 << 20;
constexpr int round_trips = 200;

char buffer[128 << 10];

void send_bytes(const Fd& socket, std::size_t count) {
    for (std::size_t piece = 0; count > 0; count -= piece) {
        piece = std::min(count, sizeof buffer);
        write_all(socket.get(), {buffer, piece});
    }
}

void receive_bytes(const Fd& socket, std::size_t count) {
    while (count > 0) {
        const std::size_t piece = read_some(socket.get(), {buffer, std::min(count, sizeof buffer)});
        if (piece == 0) fail("the connection closed early");
        count -= piece;
    }
}

Fd open_socket() {
    Fd socket(check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
    const int on = 1;
    check(::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "set TCP_NODELAY");
    return socket;
}

// `exchange(sent, received)` is in the caller's terms.
void work(const auto& exchange, const auto& mark) {
    exchange(bulk / 2, bulk / 2);  // Until TCP's windows and buffers have grown.
    mark("begin");
    exchange(bulk, 1);
    mark("send");
    exchange(1, bulk);
    mark("receive");
    for (int trip = 0; trip < round_trips; ++trip) exchange(1, 1);
    mark("roundTrips");
}

void answer(const Fd& caller) {
    work(
        [&](std::size_t sent, std::size_t received) {
            receive_bytes(caller, sent);
            send_bytes(caller, received);
        },
        [](std::string_view) {});
}

[[noreturn]] void serve(net::SocketAddress address) {
    const Fd listener = open_socket();
    check(::bind(listener.get(), address.get(), address.size), "bind");
    check(::listen(listener.get(), 1), "listen");
    for (;;) {
        try {
            answer(accept_connection(listener));
        } catch (const std::exception& error) {
            std::fprintf(stderr, "netspeed: %s\n", error.what());  // That round counts as failed.
        }
    }
}

void call(net::SocketAddress address) {
    const Fd server = open_socket();
    check(::connect(server.get(), address.get(), address.size), "connect");
    work(
        [&](std::size_t sent, std::size_t received) {
            send_bytes(server, sent);
            receive_bytes(server, received);
        },
        [](std::string_view name) { write_all(STDOUT_FILENO, format("<2>@{}\n", name)); });
}

}  // namespace
}  // namespace runcell

int main(int count, char** arguments) try {
    using namespace runcell;
    if (count != 3) fail("usage: netspeed serve|call ADDRESS");
    const net::SocketAddress address(net::parse_endpoint(arguments[2], port));
    if (std::string_view(arguments[1]) == "serve") serve(address);
    call(address);
} catch (const std::exception& error) {
    std::fprintf(stderr, "netspeed: %s\n", error.what());
    return 1;
}
