#include "fs/streams/endpoint.h"

#include <unistd.h>

#include "base/socket.h"
#include "fs/stage/tree.h"
#include "fs/status.h"

namespace runcell::fs {
namespace {

Fd find(const Fd& top, const std::string& path, mode_t type) {
    Fd file = duplicate(top.get());
    if (!path.empty()) {
        std::optional<Tree::Found> found = Tree(std::move(file)).find(path);
        if (!found) refuse(ESTALE);
        file = std::move(found->file);
    }
    if ((examine(file).stx_mode & S_IFMT) != type) refuse(ESTALE);
    return file;
}

Fd make_socket(int type) {
    if (type != SOCK_STREAM && type != SOCK_DGRAM && type != SOCK_SEQPACKET) refuse(ESOCKTNOSUPPORT);
    return make_unix_socket(type | SOCK_NONBLOCK);
}

// It listens at once, since a client is told who listened. Callers wait in the backlog until the guest does.
Fd bind_in(const Fd& own_descriptors, const Fd& folder, const Endpoint& endpoint) {
    Fd socket = make_socket(endpoint.how);
    const UnixAddress address(Name(endpoint.name).text());
    check(::fchdir(folder.get()), "enter a folder");
    const mode_t umask = ::umask(~endpoint.mode & ACCESSPERMS);
    const int error = ::bind(socket.get(), address.get(), address.size) < 0 ? errno : 0;
    ::umask(umask);
    check(::fchdir(own_descriptors.get()), "leave a folder");
    if (error != 0) refuse(error);
    const int on = 1;
    check(endpoint.how == SOCK_DGRAM ? ::setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on)
                                     : ::listen(socket.get(), SOMAXCONN),
          "listen");
    return socket;
}

}  // namespace

Fd open_endpoint(const Fd& own_descriptors, const Fd& top, const Endpoint& endpoint) {
    switch (endpoint.action) {
    case Endpoint::Action::connect: {
        const Fd file = find(top, endpoint.path, S_IFSOCK);
        Fd socket = make_socket(endpoint.how);
        const UnixAddress address(own_name(file));
        check(::connect(socket.get(), address.get(), address.size), "connect");
        return socket;
    }
    case Endpoint::Action::bind:
        return bind_in(own_descriptors, find(top, endpoint.path, S_IFDIR), endpoint);
    case Endpoint::Action::open_fifo: {
        const Fd file = find(top, endpoint.path, S_IFIFO);
        const int flags = (endpoint.how & O_ACCMODE) | O_NONBLOCK | O_CLOEXEC;
        Fd fifo(::openat(own_descriptors.get(), own_name(file).c_str(), flags));
        if (!fifo) refuse(errno == ENXIO ? EAGAIN : errno);  // It has no reader yet.
        return fifo;
    }
    }
    refuse(EINVAL);
}

}  // namespace runcell::fs
