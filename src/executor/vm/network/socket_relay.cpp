#include "executor/vm/network/socket_relay.h"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <list>
#include <set>

#include "base/async_channel.h"
#include "base/file.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/timer.h"
#include "container/identity.h"
#include "container/root.h"
#include "executor/vm/network/helper.h"
#include "sandbox/confinement.h"

namespace runcell::executor::vm {
namespace {

using container::capability_set;
using protocol::DialSocket;
using protocol::StreamHeader;

constexpr std::uint64_t changing_ids = capability_set({CAP_SETUID, CAP_SETGID});

// Sets errno if the result is empty.
Fd try_connect(int type, const std::string& path) {
    const UnixAddress address(path);
    Fd socket(::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket || ::connect(socket.get(), address.get(), address.size) == 0) return socket;
    const int code = errno;
    socket = Fd();
    errno = code;
    return socket;
}

// Those that bear on connecting, of what the container's first program has.
std::uint64_t capabilities_of(const oci::Process& process) {
    const oci::Capabilities& sets = process.capabilities;
    constexpr std::uint64_t overriding_modes = capability_set({CAP_DAC_OVERRIDE});
    if (process.user.uid != 0) return sets.ambient & sets.permitted & sets.inheritable & overriding_modes;
    const std::uint64_t held = sets.bounding & sets.permitted;
    return held & (overriding_modes | ((held & changing_ids) == changing_ids ? changing_ids : 0));
}

// In a namespace that an ordinary user mapped, groups cannot be set, and stay as they are for the container.
bool take_ids(uid_t uid, gid_t gid, const std::vector<gid_t>& groups) {
    return ::seteuid(0) == 0 && (::setgroups(groups.size(), groups.data()) == 0 || errno == EPERM) &&
           ::setegid(gid) == 0 && ::seteuid(uid) == 0;
}

class Dialer {
public:
    Dialer(MonitorLink& monitor, const std::vector<Fd>& sockets, const oci::Process& process)
        : monitor_(monitor),
          sockets_(sockets),
          user_(process.user),
          may_change_ids_((capabilities_of(process) & changing_ids) != 0) {}

    void open_channel(protocol::Ticket ticket) {
        std::pair<Fd, Fd> ends = make_socket_pair();
        if (!monitor_.relay(ends.second, {.kind = StreamHeader::Kind::socket_channel, .ticket = ticket}))
            fail("the VM has too many connections");
        channel_.attach(std::move(ends.first));
    }

    void run() {
        const auto ending = loop_.watch(monitor_.socket(), EPOLLIN, [&](std::uint32_t) { loop_.stop(); });
        loop_.run();
    }

private:
    void take(DialSocket request) {
        if (request.index >= sockets_.size() || request.groups.size() > protocol::group_limit ||
            waiting_.size() >= protocol::ticket_limit) {
            return channel_.send(protocol::Refused{request.ticket});
        }
        waiting_.push_back(std::move(request));
        serve_waiting();
    }

    // A server whose backlog is full would make a client wait, and there is no event for the end of that.
    void serve_waiting() {
        std::set<std::uint32_t> busy;
        waiting_.remove_if([&](const DialSocket& request) {
            if (!busy.contains(request.index) && serve(request)) return true;
            busy.insert(request.index);
            return false;
        });
        if (!waiting_.empty()) retry_.fire_after(std::chrono::milliseconds(5));
    }

    // False if it must be tried again. Servers go by the ids of whoever connects, so a container that could
    // become any user does so here too.
    bool serve(const DialSocket& request) {
        Fd connection;
        bool busy = false;
        if (!may_change_ids_ || take_ids(request.uid, request.gid, request.groups)) {
            connection = try_connect(SOCK_STREAM, std::to_string(sockets_[request.index].get()));
            busy = !connection && errno == EAGAIN;
        }
        if (may_change_ids_ && !take_ids(user_.uid, user_.gid, user_.additional_gids))
            throw SystemError(errno, "return to the container's user");
        if (busy) return false;
        if (!connection ||
            !monitor_.relay(connection, {.kind = StreamHeader::Kind::outbound, .ticket = request.ticket}))
            channel_.send(protocol::Refused{request.ticket});
        return true;
    }

    MonitorLink& monitor_;
    const std::vector<Fd>& sockets_;
    const oci::User& user_;
    const bool may_change_ids_;
    EventLoop loop_;
    Timer retry_{loop_, [this] { serve_waiting(); }};
    AsyncChannel channel_{loop_, protocol::guest_message_limit,
                          [this](std::string_view message) { take(decode<DialSocket>(message)); },
                          [this] { loop_.stop(); }};
    std::list<DialSocket> waiting_;
};

}  // namespace

SocketRelay::SocketRelay(const oci::Spec& spec, const Fd& root) {
    for (const oci::Mount& mount : spec.mounts) {
        struct stat source {};
        if (mount.kind != oci::Mount::Kind::bind || ::stat(mount.source.c_str(), &source) < 0 ||
            !S_ISSOCK(source.st_mode))
            continue;
        Fd socket = container::Root(duplicate(root.get())).find(mount.destination);
        if (!socket || status_of(socket).st_dev != source.st_dev || status_of(socket).st_ino != source.st_ino)
            continue;
        bound_.destinations.push_back(mount.destination);
        sockets_.push_back(std::move(socket));
    }
    if (!sockets_.empty()) bound_.channel = random_value<protocol::Ticket>();
}

void SocketRelay::start(const Subject& subject, const Launch& launch, const Creation& creation,
                        const Process& first, bool own_users) const {
    if (sockets_.empty()) return;
    std::vector<int> kept{first.pidfd().get()};
    for (std::size_t index = 0; index < sockets_.size(); ++index) {
        // A stream's server sees nothing of this.
        if (try_connect(SOCK_DGRAM, path_through_proc(sockets_[index])))
            fail("mounts: {} is a datagram socket, which a VM of release 0.1.0 cannot reach",
                 bound_.destinations[index]);
        kept.push_back(sockets_[index].get());
    }

    const oci::Process& process = launch.spec.process;
    Child relay =
        spawn_helper("runcell-sockets", subject, process, kept, [&](Channel& creator, MonitorLink& monitor) {
            Dialer dialer(monitor, sockets_, process);
            dialer.open_channel(bound_.channel);
            if (own_users)
                check(::setns(first.pidfd().get(), CLONE_NEWUSER), "join the container's user namespace");
            ::close(first.pidfd().get());
            sandbox::confine_socket_relay(process.user, capabilities_of(process));
            creator.send(Done{});
            dialer.run();
        });
    creation.on_helper(relay.process);
    within("relay the bound sockets", [&] { relay.channel.receive<Done>(); });
}

}  // namespace runcell::executor::vm
