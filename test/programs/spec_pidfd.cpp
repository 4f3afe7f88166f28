// spec_pidfd SOCKET  Takes one pidfd, as sent to --pidfd-socket, and prints its pid.
#include <cstdio>

#include "base/error.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"

using namespace runcell;

int main(int argc, char** argv) try {
    if (argc != 2) fail("usage: spec_pidfd SOCKET");
    const Fd listener = listen_at(open_folder("."), argv[1]);
    std::puts("listening");
    std::fflush(stdout);
    char name[64];
    std::vector<Fd> fds;
    receive_some(accept_connection(listener), name, fds);
    for (const std::string& line : split(read_file(format("/proc/self/fdinfo/{}", fds.at(0).get())), '\n')) {
        if (line.starts_with("Pid:\t")) std::puts(line.substr(5).c_str());
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
