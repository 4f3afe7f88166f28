// An echo server that first says whom it hears, and clients that check it.
//
//     netcheck serve PLACE                prints "ready"
//     netcheck intercept PLACE            the same, but says where each connection was going
//     netcheck tunnel NS TUN NS TUN       carries packets between two tun devices
//     netcheck call PLACE [BYTES [COUNT]] prints what the server said, once all COUNT echoes are right
//     netcheck hold PLACE COUNT           prints how many connections were answered, and keeps them while the
//     first lasts
//
// PLACE is unix:PATH, unixgram:PATH, tcp:ADDRESS:PORT or udp:ADDRESS:PORT. A unixgram server prints what it
// gets.
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <future>
#include <random>

#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "net/endpoint.h"

namespace runcell {
namespace {

struct Place {
    explicit Place(const std::string& text) {
        const std::string kind = text.substr(0, text.find(':'));
        const std::string rest = text.substr(kind.size() + 1);
        type = kind == "unix" || kind == "tcp" ? SOCK_STREAM : SOCK_DGRAM;
        if (kind.starts_with("unix")) {
            auto* const local = reinterpret_cast<sockaddr_un*>(address.get());
            local->sun_family = AF_UNIX;
            rest.copy(local->sun_path, sizeof local->sun_path - 1);
            address.size = sizeof *local;
            return;
        }
        const std::size_t colon = rest.rfind(':');
        const auto port = static_cast<std::uint16_t>(std::stoul(rest.substr(colon + 1)));
        address = net::SocketAddress(net::parse_endpoint(rest.substr(0, colon), port));
    }

    bool is_local() const { return address.storage.ss_family == AF_UNIX; }
    Fd open() const {
        return Fd(check(::socket(address.storage.ss_family, type | SOCK_CLOEXEC, 0), "socket"));
    }

    Fd connect() {
        Fd socket = open();
        check(::connect(socket.get(), address.get(), address.size), "connect");
        return socket;
    }

    int type;
    net::SocketAddress address;
};

void say(const std::string& line) {
    write_all(STDOUT_FILENO, line + '\n');
}

std::string from(const net::SocketAddress& peer) {
    const std::string text = net::to_string(peer.endpoint());
    return format("from {}\n", text.substr(0, text.rfind(':')));
}

std::string describe_peer(const Fd& connection, bool local) {
    if (local) {
        ucred peer{};
        socklen_t size = sizeof peer;
        check(::getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "ask who calls");
        return format("from {}:{}\n", peer.uid, peer.gid);
    }
    net::SocketAddress peer;
    check(::getpeername(connection.get(), peer.get(), &peer.size), "ask who calls");
    return from(peer);
}

std::string describe_destination(const Fd& connection, bool /*local*/) {
    return format("for {}\n", net::to_string(net::original_destination(connection)));
}

using Greeting = decltype(&describe_peer);

void echo(const Fd& connection, bool local, Greeting greeting) try {
    write_all(connection.get(), greeting(connection, local));
    char buffer[64 << 10];
    while (const std::size_t count = read_some(connection.get(), buffer))
        write_all(connection.get(), {buffer, count});
} catch (const SystemError&) {
    // The client has gone.
}

[[noreturn]] void print_datagrams(const Fd& socket) {
    for (char buffer[4096];;) {
        alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred))];
        iovec room{buffer, sizeof buffer};
        msghdr message{
            .msg_iov = &room, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
        const std::size_t count = check(::recvmsg(socket.get(), &message, 0), "receive");
        ucred sender{};
        std::memcpy(&sender, &control[CMSG_LEN(0)], sizeof sender);
        say(format("from {}:{} {}", sender.uid, sender.gid, std::string_view(buffer, count)));
    }
}

[[noreturn]] void serve(Place place, Greeting greeting) {
    const Fd socket = place.open();
    const int on = 1;
    if (place.type == SOCK_STREAM) ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (place.is_local()) ::setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
    check(::bind(socket.get(), place.address.get(), place.address.size), "bind");
    // A short backlog, so that callers have to wait.
    if (place.type == SOCK_STREAM) check(::listen(socket.get(), place.is_local() ? 0 : SOMAXCONN), "listen");
    say("ready");
    while (place.type == SOCK_STREAM)
        std::thread(echo, accept_connection(socket), place.is_local(), greeting).detach();
    if (place.is_local()) print_datagrams(socket);
    for (char buffer[64 << 10];;) {
        net::SocketAddress peer;
        const ssize_t count =
            check(::recvfrom(socket.get(), buffer, sizeof buffer, 0, peer.get(), &peer.size), "receive");
        const std::string answer = from(peer).append(buffer, count);
        ::sendto(socket.get(), answer.data(), answer.size(), 0, peer.get(), peer.size);
    }
}

std::string exchange(Place place, const std::string& message) {
    const Fd socket = place.connect();
    [[maybe_unused]] const auto sending = std::async(std::launch::async, [&] {
        write_all(socket.get(), message);
        if (place.type == SOCK_STREAM) ::shutdown(socket.get(), SHUT_WR);
    });
    std::string answer;
    char buffer[64 << 10];
    for (bool more = true; more;) {
        if (!wait_readable({socket.get()}, std::chrono::seconds(60))) fail("no answer");
        const std::size_t count = read_some(socket.get(), buffer);
        answer.append(buffer, count);
        more = count > 0 && place.type == SOCK_STREAM;
    }
    const std::size_t end = answer.find('\n');
    if (end == std::string::npos) fail("closed without a word");
    if (std::string_view(answer).substr(end + 1) != message) fail("the echo differs");
    return answer.substr(0, end);
}

void call(const Place& place, std::size_t size, std::size_t count) {
    std::minstd_rand random(size);
    std::string message(size, '\0');
    for (char& byte : message) byte = static_cast<char>(random());
    std::vector<std::future<std::string>> calls(count);
    for (auto& one : calls) one = std::async(std::launch::async, exchange, place, std::cref(message));
    std::string greeting;
    for (auto& one : calls) greeting = one.get();
    say(greeting);
}

void hold(Place place, std::size_t count) {
    std::vector<Fd> held;
    for (char byte = 0; held.size() < count;) {
        Fd socket = place.open();
        if (::connect(socket.get(), place.address.get(), place.address.size) < 0) break;
        if (::read(socket.get(), &byte, 1) != 1) break;
        held.push_back(std::move(socket));
    }
    say(format("held {}", held.size()));
    read_to_end(held.at(0).get());
}

Fd open_tun(const std::string& space, const std::string& name) {
    check(::setns(open_file(space, O_RDONLY).get(), CLONE_NEWNET), "enter", space);
    Fd tun = open_file("/dev/net/tun", O_RDWR);
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_flags = IFF_TUN;
    check(::ioctl(tun.get(), TUNSETIFF, &request), "attach to", name);
    return tun;
}

[[noreturn]] void tunnel(const Fd& one, const Fd& other) {
    for (char packet[64 << 10];;) {
        const bool from_one = wait_readable({one.get(), other.get()}) == 0;
        write_all((from_one ? other : one).get(),
                  {packet, read_some((from_one ? one : other).get(), packet)});
    }
}

void run(const std::vector<std::string>& arguments) {
    const auto number = [&](std::size_t index, std::size_t fallback) {
        return index < arguments.size() ? std::stoul(arguments[index]) : fallback;
    };
    if (arguments.at(0) == "tunnel")
        tunnel(open_tun(arguments.at(1), arguments.at(2)), open_tun(arguments.at(3), arguments.at(4)));
    const Place place(arguments.at(1));
    if (arguments[0] == "serve") serve(place, describe_peer);
    if (arguments[0] == "intercept") serve(place, describe_destination);
    if (arguments[0] == "call") return call(place, number(2, 100), number(3, 1));
    if (arguments[0] == "hold") return hold(place, number(2, 1));
    fail("there is no command {}", arguments[0]);
}

}  // namespace
}  // namespace runcell

int main(int count, char** arguments) try {
    std::signal(SIGPIPE, SIG_IGN);
    rlimit descriptors{};
    ::getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &descriptors);
    runcell::run({arguments + 1, arguments + count});
} catch (const std::exception& error) {
    std::fprintf(stderr, "netcheck: %s\n", error.what());
    return 1;
}
