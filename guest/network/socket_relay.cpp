#include "guest/network/socket_relay.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/socket.h"
#include "container/root.h"
#include "guest/shared_mounts.h"
#include "guest/system.h"

namespace runcell::guest {

SocketRelay::SocketRelay(EventLoop& loop, StreamRouter& router, const protocol::BoundSockets& sockets,
                         oci::Spec& spec)
    : router_(router),
      folder_(format("/sockets/{}", sockets.channel)),
      channel_(
          loop, protocol::host_message_limit,
          [this](std::string_view message) { router_.refuse(decode<protocol::Refused>(message).ticket); },
          [this] { listeners_.clear(); }) {
    channel_.on_unknown = [](const UnknownData& cause) { report_to_console(cause.what()); };
    make_folders(folder_, 0700);
    const Fd folder = open_folder(folder_);
    const container::Root exported(open_file(spec.root, O_PATH | O_DIRECTORY));

    for (std::uint32_t index = 0; index < sockets.destinations.size(); ++index) {
        const std::string& destination = sockets.destinations[index];
        const std::string name = std::to_string(index);
        const struct stat original = status_of(exported.open(destination));
        Listener& listener = listeners_.emplace_back(Listener{listen_at(folder, name)});
        set_nonblocking(listener.socket);
        check(::fchownat(folder.get(), name.c_str(), original.st_uid, original.st_gid, 0), "chown",
              destination);
        check(::fchmodat(folder.get(), name.c_str(), original.st_mode & 07777, 0), "chmod", destination);
        listener.watch = router.acceptor().watch(
            listener.socket, SOCK_NONBLOCK, [this, index](Fd client) { dial(index, std::move(client)); });
        redirect_bind(spec, destination, folder_, name);
    }
    await_new_channel(sockets.channel);
}

void SocketRelay::await_new_channel(protocol::Ticket ticket) {
    channel_.detach();
    router_.forget_socket_channel(std::exchange(channel_ticket_, ticket));
    router_.expect_socket_channel(ticket, [this](Fd connection) { channel_.attach(std::move(connection)); });
}

SocketRelay::~SocketRelay() {
    router_.forget_socket_channel(channel_ticket_);
    for (unsigned index = 0; ::unlink(format("{}/{}", folder_, index).c_str()) == 0;) ++index;
    ::rmdir(folder_.c_str());
}

void SocketRelay::dial(std::uint32_t index, Fd client) {
    ucred caller{};
    socklen_t size = sizeof caller;
    if (::getsockopt(client.get(), SOL_SOCKET, SO_PEERCRED, &caller, &size) < 0) return;
    std::vector<std::uint32_t> groups(protocol::group_limit);
    size = static_cast<socklen_t>(groups.size() * sizeof(gid_t));
    if (::getsockopt(client.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) < 0) size = 0;
    groups.resize(size / sizeof(gid_t));
    if (channel_.congested()) return;
    if (const auto ticket = router_.hold(std::move(client)))
        channel_.send(protocol::DialSocket{*ticket, index, caller.uid, caller.gid, std::move(groups)});
}

}  // namespace runcell::guest
