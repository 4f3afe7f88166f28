// spec_agent SOCKET COUNT  A seccomp agent for COUNT processes. For each it prints the runtime's message,
// and fails the first call that it is notified of with EXDEV.
#include <linux/seccomp.h>
#include <sys/ioctl.h>

#include <cstdio>

#include "base/error.h"
#include "base/file.h"
#include "base/socket.h"

using namespace runcell;

int main(int argc, char** argv) try {
    if (argc != 3) fail("usage: spec_agent SOCKET COUNT");
    const Fd listener = listen_at(open_folder("."), argv[1]);
    std::puts("listening");
    std::fflush(stdout);
    for (int left = std::stoi(argv[2]); left > 0; --left) {
        std::string message(1 << 16, '\0');
        std::vector<Fd> fds;
        message.resize(receive_some(accept_connection(listener), message, fds));
        std::puts(message.c_str());

        seccomp_notif call{};
        check(::ioctl(fds.at(0).get(), SECCOMP_IOCTL_NOTIF_RECV, &call), "receive a notification");
        seccomp_notif_resp answer{.id = call.id, .error = -EXDEV};
        check(::ioctl(fds.at(0).get(), SECCOMP_IOCTL_NOTIF_SEND, &answer), "answer a notification");
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
