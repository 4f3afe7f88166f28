#include "base/socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "base/error.h"
#include "base/file.h"

namespace runcell {
namespace {

constexpr std::size_t most_descriptors = 16;

struct alignas(cmsghdr) ControlBuffer {
    char bytes[CMSG_SPACE(most_descriptors * sizeof(int))];
};

using AddressCall = int (*)(int, const sockaddr*, socklen_t);

Fd socket_at(const Fd& folder, const std::string& name, AddressCall call, std::string_view action) {
    const UnixAddress address(path_through_proc(folder) + '/' + name);
    Fd socket = make_unix_socket(SOCK_STREAM);
    check(call(socket.get(), address.get(), address.size), action, name);
    return socket;
}

}  // namespace

UnixAddress::UnixAddress(std::string_view name)
    : size(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size())) {
    if (name.size() >= sizeof storage.sun_path) throw SystemError(ENAMETOOLONG, "name the socket", name);
    name.copy(storage.sun_path, name.size());
}

Fd make_unix_socket(int type) {
    return Fd(check(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0), "make a socket"));
}

std::pair<Fd, Fd> make_socket_pair() {
    int ends[2];
    check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "make a socket pair");
    return {Fd(ends[0]), Fd(ends[1])};
}

Fd listen_at(const Fd& folder, const std::string& name) {
    Fd socket = socket_at(folder, name, ::bind, "bind");
    check(::listen(socket.get(), SOMAXCONN), "listen on", name);
    return socket;
}

Fd connect_at(const Fd& folder, const std::string& name) {
    return socket_at(folder, name, ::connect, "connect to");
}

Fd accept_connection(const Fd& listener) {
    const auto accept = [&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC); };
    return Fd(check(uninterrupted(accept), "accept a connection"));
}

void send_all(const Fd& socket, std::string_view bytes, const std::vector<int>& fds) {
    if (fds.size() > most_descriptors) fail("cannot send {} descriptors at once", fds.size());
    ControlBuffer control{};
    iovec rest{};
    msghdr message{.msg_iov = &rest, .msg_iovlen = 1};
    if (!fds.empty()) {
        const std::size_t size = fds.size() * sizeof(int);
        message.msg_control = control.bytes;
        message.msg_controllen = CMSG_SPACE(size);
        cmsghdr* header = CMSG_FIRSTHDR(&message);
        *header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        std::memcpy(CMSG_DATA(header), fds.data(), size);
    }
    while (!bytes.empty()) {
        rest = {const_cast<char*>(bytes.data()), bytes.size()};
        const auto send = [&] { return ::sendmsg(socket.get(), &message, MSG_NOSIGNAL); };
        bytes.remove_prefix(check(uninterrupted(send), "send"));
        message.msg_control = nullptr;
        message.msg_controllen = 0;
    }
}

std::size_t receive_some(const Fd& socket, std::span<char> buffer, std::vector<Fd>& fds) {
    ControlBuffer control{};
    iovec room{buffer.data(), buffer.size()};
    msghdr message{
        .msg_iov = &room, .msg_iovlen = 1, .msg_control = control.bytes, .msg_controllen = sizeof control};
    const ssize_t count = uninterrupted([&] { return ::recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC); });
    if (count < 0 && errno == ECONNRESET) return 0;  // The peer left without reading all that we sent.
    check(count, "receive");
    for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
         header = CMSG_NXTHDR(&message, header)) {
        if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
        for (std::size_t offset = 0; CMSG_LEN(offset) < header->cmsg_len; offset += sizeof(int)) {
            int fd = -1;
            std::memcpy(&fd, CMSG_DATA(header) + offset, sizeof fd);
            fds.emplace_back(fd);
        }
    }
    // An empty one stands for those that found no room. The bytes have come, and the stream stays in step.
    if ((message.msg_flags & MSG_CTRUNC) != 0) fds.emplace_back();
    return count;
}

}  // namespace runcell
