#include "guest/vsock.h"

#include <sys/socket.h>
// After sys/socket.h, which it needs.
#include <linux/vm_sockets.h>

#include "base/acceptor.h"
#include "base/error.h"

namespace runcell::guest {
namespace {

Fd vsock_socket() {
    return Fd(check(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a vsock socket"));
}

}  // namespace

Fd listen_for_host(std::uint32_t port) {
    Fd listener = vsock_socket();
    const sockaddr_vm address{.svm_family = AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_ANY};
    check(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind vsock");
    check(::listen(listener.get(), SOMAXCONN), "listen on vsock");
    return listener;
}

bool is_from_host(const Fd& connection) {
    sockaddr_vm peer{};
    socklen_t size = sizeof peer;
    return ::getpeername(connection.get(), reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
           peer.svm_cid == VMADDR_CID_HOST;
}

Fd accept_host(const Fd& listener) {
    Fd connection = accept_or_pause(listener);
    return is_from_host(connection) ? std::move(connection) : Fd();
}

void call_host(std::uint32_t port) {
    const sockaddr_vm address{.svm_family = AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_HOST};
    if (::connect(vsock_socket().get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0 &&
        errno != ECONNRESET && errno != ETIMEDOUT) {
        throw SystemError(errno, "call the host");
    }
}

}  // namespace runcell::guest
