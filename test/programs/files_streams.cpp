// Checks of Unix sockets and FIFOs. `files_streams FOLDER TWIN` takes two mounts of one folder. A guest takes
// those for different places, so each end here has the host between it and the other.
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <csignal>
#include <filesystem>

#include "base/socket.h"
#include "test/programs/files.h"

namespace runcell::test {
namespace {

using namespace std::chrono_literals;

const char *first_mount, *second_mount;

std::string in_twin(const std::string& name) {
    const std::string folder = std::filesystem::current_path();
    return format("{}{}/{}", second_mount, folder.substr(std::string_view(first_mount).size()), name);
}

Fd bound(int type, const std::string& name = "socket") {
    Fd socket = make_unix_socket(type);
    const UnixAddress address(name);
    require(::bind(socket.get(), address.get(), address.size) == 0);
    require(type == SOCK_DGRAM || ::listen(socket.get(), 8) == 0);
    return socket;
}

int try_connect(const Fd& socket, const std::string& path = in_twin("socket")) {
    const UnixAddress address(path);
    return ::connect(socket.get(), address.get(), address.size);
}

struct Pair {
    explicit Pair(int type) : listener(bound(type)), client(make_unix_socket(type)) {
        require(try_connect(client) == 0);
        server = accept_connection(listener);
    }

    Fd listener, client, server;
};

std::string receive(const Fd& from, std::size_t room = 100, int flags = 0) {
    std::string bytes(room, '\0');
    bytes.resize(check(::recv(from.get(), bytes.data(), room, flags), "receive"));
    return bytes;
}

int unread(const Fd& file) {
    int count = -1;
    return ::ioctl(file.get(), FIONREAD, &count) == 0 ? count : -1;
}

bool is_readable(const Fd& file) {
    return wait_readable({file.get()}, 0ms).has_value();
}

std::string pattern(std::size_t size) {
    std::string bytes(size, '\0');
    for (std::size_t index = 0; index < size; ++index) bytes[index] = static_cast<char>(index % 251);
    return bytes;
}

void bytes() {
    Pair pair(SOCK_STREAM);
    char byte = 0;
    require(failed_with(try_connect(pair.client), EISCONN));
    require(!is_readable(pair.server) &&
            failed_with(::recv(pair.server.get(), &byte, 1, MSG_DONTWAIT), EAGAIN));
    write_all(pair.client.get(), "abcdef");
    require(is_readable(pair.server) && unread(pair.server) == 6);
    require(receive(pair.server, 2, MSG_PEEK) == "ab" && receive(pair.server, 3) == "abc");
    require(::shutdown(pair.client.get(), SHUT_WR) == 0 && read_to_end(pair.server.get()) == "def");

    const std::string large = pattern(1 << 20);
    const Process reader =
        in_child([&] { require(receive(pair.client, large.size(), MSG_WAITALL) == large); });
    require(::write(pair.server.get(), large.data(), large.size()) == std::ssize(large) &&
            reader.reap() == 0);

    const timeval moment{0, 20'000};
    require(::setsockopt(pair.client.get(), SOL_SOCKET, SO_RCVTIMEO, &moment, sizeof moment) == 0);
    require(failed_with(::read(pair.client.get(), &byte, 1), EAGAIN));
    pair.client = Fd();
    require(failed_with(::send(pair.server.get(), "x", 1, MSG_NOSIGNAL), EPIPE));
    require(in_child([&] {
                std::signal(SIGPIPE, SIG_DFL);
                write_all(pair.server.get(), "x");
            }).reap() == 128 + SIGPIPE);
}

void names() {
    const Pair pair(SOCK_STREAM);
    sockaddr_un name{};
    socklen_t size = sizeof name;
    require(::getpeername(pair.client.get(), reinterpret_cast<sockaddr*>(&name), &size) == 0);
    require(std::string_view(name.sun_path).ends_with("socket") && S_ISSOCK(status_at("socket").st_mode));
    ucred peer{.uid = 7};
    size = sizeof peer;
    require(::getsockopt(pair.server.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0);
    require(peer.uid == ::geteuid() && peer.gid == ::getegid());
    ::umask(027);
    bound(SOCK_STREAM, "masked");
    require((status_at("masked").st_mode & ALLPERMS) == 0750);
}

// A server takes a socket that refuses for one that was left behind, and any other for a rival's.
void refusals() {
    Fd listener = bound(SOCK_STREAM);
    const UnixAddress same(in_twin("socket"));
    require(failed_with(::bind(make_unix_socket(SOCK_STREAM).get(), same.get(), same.size), EADDRINUSE));
    require(failed_with(try_connect(make_unix_socket(SOCK_DGRAM)), EPROTOTYPE));
    listener = Fd();
    require(failed_with(try_connect(make_unix_socket(SOCK_STREAM)), ECONNREFUSED));
    require(::unlink("socket") == 0 && failed_with(try_connect(make_unix_socket(SOCK_STREAM)), ENOENT));
    listener = bound(SOCK_STREAM);
    require(try_connect(make_unix_socket(SOCK_STREAM)) == 0);
}

void neighbours_pass_descriptors() {
    const Fd listener = bound(SOCK_STREAM), client = make_unix_socket(SOCK_STREAM);
    require(try_connect(client, "socket") == 0);
    send_all(client, "x", {listener.get()});
    char byte = 0;
    std::vector<Fd> passed;
    require(receive_some(accept_connection(listener), {&byte, 1}, passed) == 1 && passed.at(0));
}

void messages() {
    const Pair pair(SOCK_SEQPACKET);
    const std::string large = pattern(100'000);
    for (const std::string& message : {std::string("first"), std::string("second"), large})
        write_all(pair.client.get(), message);
    char byte = 0;
    require(receive(pair.server) == "first" && ::recv(pair.server.get(), &byte, 1, MSG_TRUNC) == 6);
    require(receive(pair.server, 200'000) == large);
}

void datagrams() {
    const Fd server = bound(SOCK_DGRAM), client = make_unix_socket(SOCK_DGRAM),
             near = make_unix_socket(SOCK_DGRAM);
    const UnixAddress address(in_twin("socket"));
    require(::sendto(client.get(), "one", 3, 0, address.get(), address.size) == 3 && is_readable(server));
    require(try_connect(client) == 0 && ::send(client.get(), "", 0, 0) == 0);
    require(receive(server) == "one" && receive(server).empty() && !is_readable(server));
    require(try_connect(near, "socket") == 0 && ::send(near.get(), "near", 4, 0) == 4 &&
            receive(server) == "near");

    // More than the queue holds, so the sender has to wait.
    constexpr int count = 700;
    const Process sender = in_child([&] {
        for (int number = 0; number < count; ++number) write_all(client.get(), std::to_string(number));
    });
    wait_readable({}, 100ms);
    for (int number = 0; number < count; ++number) require(receive(server) == std::to_string(number));
    require(sender.reap() == 0);
}

void edges() {
    const Fd listener = bound(SOCK_STREAM), client = make_unix_socket(SOCK_STREAM | SOCK_NONBLOCK);
    const Fd epoll(::epoll_create1(EPOLL_CLOEXEC));
    const auto watch = [&](const Fd& file, std::uint32_t events) {
        epoll_event wanted{events | EPOLLET, {.fd = file.get()}};
        require(::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, file.get(), &wanted) == 0);
    };
    const auto await = [&](const Fd& file, std::uint32_t events) {
        for (epoll_event event{}; event.data.fd != file.get() || (event.events & events) == 0;)
            require(::epoll_wait(epoll.get(), &event, 1, 60'000) == 1);
    };
    watch(listener, EPOLLIN);
    require(try_connect(client) == 0);
    await(listener, EPOLLIN);
    Fd server = accept_connection(listener);
    std::size_t sent = 0;
    const std::string piece = pattern(10'000);
    for (ssize_t count = 0; (count = ::write(client.get(), piece.data(), piece.size())) > 0;) sent += count;
    require(errno == EAGAIN);
    watch(client, EPOLLOUT | EPOLLRDHUP);
    require(receive(server, sent, MSG_WAITALL).size() == sent);
    await(client, EPOLLOUT);
    server = Fd();
    await(client, EPOLLRDHUP);
}

void fifo() {
    require(::mkfifo("fifo", 0600) == 0 &&
            failed_with(::open("fifo", O_WRONLY | O_NONBLOCK | O_CLOEXEC), ENXIO));
    const Fd reader = open_file(in_twin("fifo"), O_RDONLY | O_NONBLOCK),
             rival = open_file("fifo", O_RDONLY | O_NONBLOCK);
    char bytes[4];
    require(!is_readable(reader) && ::read(reader.get(), bytes, 1) == 0);
    Fd writer = open_file("fifo", O_WRONLY);
    require(failed_with(::read(reader.get(), bytes, 1), EAGAIN) &&
            failed_with(::lseek(writer.get(), 0, SEEK_SET), ESPIPE));
    write_all(writer.get(), "abc");
    require(is_readable(reader) && unread(reader) == 3 && ::read(reader.get(), bytes, 1) == 1);
    require(::read(rival.get(), bytes, 4) == 2 && bytes[0] == 'b');  // Nothing was read ahead.
    require(::unlink("fifo") == 0);
    write_all(open_file(path_through_proc(writer), O_WRONLY).get(), "d");
    writer = Fd();
    require(read_to_end(reader.get()) == "d" && is_readable(reader));
}

// Each side opens both before it writes, so an open must return for a peer that has sent nothing.
void fifos_in_turn() {
    require(::mkfifo("there", 0600) == 0 && ::mkfifo("back", 0600) == 0);
    const Process echo = in_child([] {
        const Fd in = open_file(in_twin("there"), O_RDONLY), out = open_file(in_twin("back"), O_WRONLY);
        write_all(out.get(), read_to_end(in.get()));
    });
    Fd out = open_file("there", O_WRONLY);
    const Fd in = open_file("back", O_RDONLY);
    const std::string large = pattern(300'000);
    require(::write(out.get(), large.data(), large.size()) == std::ssize(large));
    out = Fd();
    require(read_to_end(in.get()) == large && echo.reap() == 0);
}

void interruptions() {
    const Pair pair(SOCK_STREAM);
    require(::mkfifo("fifo", 0600) == 0);
    const struct sigaction without_restart {
        {
            [](int) {}
        }
    };
    require(::sigaction(SIGALRM, &without_restart, nullptr) == 0);
    const std::function<long()> waits[] = {
        [] { return ::open("fifo", O_RDONLY | O_CLOEXEC); },
        [] { return ::open("fifo", O_WRONLY | O_CLOEXEC); },
        [&] { return ::accept4(pair.listener.get(), nullptr, nullptr, SOCK_CLOEXEC); },
        [&] {
            char byte = 0;
            return ::read(pair.client.get(), &byte, 1);
        }};
    ::ualarm(100'000, 100'000);
    for (const auto& wait : waits) require(failed_with(wait(), EINTR));
}

}  // namespace
}  // namespace runcell::test

int main(int count, char** values) {
    using namespace runcell::test;
    if (count != 3) return 2;
    first_mount = values[1];
    second_mount = values[2];
    const Checks checks{{"bytes", bytes},
                        {"names", names},
                        {"refusals", refusals},
                        {"neighbours", neighbours_pass_descriptors},
                        {"messages", messages},
                        {"datagrams", datagrams},
                        {"edges", edges},
                        {"fifo", fifo},
                        {"fifos-in-turn", fifos_in_turn},
                        {"interruptions", interruptions}};
    return run_checks(checks, {values + 1, 1});
}
