#include "runtime/handover.h"

#include <sys/ioctl.h>

#include "base/file.h"
#include "base/path.h"
#include "base/socket.h"
#include "oci/spec.h"
#include "protocol/start.h"

namespace runcell::runtime {
namespace {

Fd connect_to(const std::string& path) {
    return connect_at(open_file(parent_path(path), O_PATH | O_DIRECTORY), file_name(path));
}

}  // namespace

void Handover::check(bool terminal) const {
    if (terminal && detach && console_socket.empty()) {
        fail(
            "cannot allocate tty if runcell will detach without setting console socket: "
            "pass --console-socket, or set process.terminal to false");
    }
    if (!console_socket.empty() && !(terminal && detach)) {
        fail("cannot use console socket if runcell will not detach or allocate tty");
    }
    for (int descriptor = 3; descriptor - 3 < preserved_descriptors; ++descriptor) {
        // All of the runtime's own are close-on-exec, and none that it inherited is.
        if (::fcntl(descriptor, F_GETFD) != 0) fail("--preserve-fds: descriptor {} is not open", descriptor);
    }
}

void Handover::send_terminal(const Fd& master) const {
    unsigned number = 0;
    runcell::check(::ioctl(master.get(), TIOCGPTN, &number), "name the terminal");
    within("--console-socket",
           [&] { send_all(connect_to(console_socket), format("/dev/pts/{}", number), {master.get()}); });
}

void Handover::announce(const Process& process) const {
    if (!pidfd_socket.empty()) {
        within("--pidfd-socket",
               [&] { send_all(connect_to(pidfd_socket), "pidfd", {process.pidfd().get()}); });
    }
    if (pid_file.empty()) return;
    within("--pid-file", [&] {
        // No newline: containerd's shim refuses one.
        replace_file(file_name(pid_file), std::to_string(process.pid()),
                     open_file(parent_path(pid_file), O_PATH | O_DIRECTORY), 0644);
    });
}

void release_process(Channel& waiting, const oci::State& state, pid_t pid,
                     const oci::SeccompListener& listener) {
    waiting.send(protocol::Start{state.to_json().dump()});
    while (waiting.receive_unless_closed<protocol::SeccompListener>()) {
        const Json message = Json::object({{"ociVersion", oci::spec_version},
                                           {"fds", Json::array({"seccompFd"})},
                                           {"pid", pid},
                                           {"metadata", listener.metadata},
                                           {"state", state.to_json()}});
        const Fd notifications = waiting.take_fd();
        within("linux.seccomp.listenerPath: failed to connect with seccomp agent",
               [&] { send_all(connect_to(listener.path), message.dump(), {notifications.get()}); });
        waiting.send(Done{});
    }
}

}  // namespace runcell::runtime
