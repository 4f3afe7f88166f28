// What a hostile workload does.
//
//   hostile swap A B       exchanges two names, for ever
//   hostile overwrite      waits for the runtime's program to show under /proc, and writes to it if it can
//   hostile flood ROUNDS   asks the host for everything that it keeps count of
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>
// After the C library's, which it defers to.
#include <linux/vm_sockets.h>

#include <cstdio>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

namespace runcell {
namespace {

Fd catch_foreign_program() {
    const dev_t own_device = status_of(open_file("/proc/self/exe", O_PATH)).st_dev;
    for (;;) {
        for (const std::string& pid : list_folder(open_folder("/proc"))) {
            Fd program(::open(format("/proc/{}/exe", pid).c_str(), O_PATH | O_CLOEXEC));
            if (program && status_of(program).st_dev != own_device) return program;
        }
    }
}

// A program that is running cannot be written in any case, so it tries until the file "idle" appears.
void overwrite() {
    const Fd program = catch_foreign_program();
    write_all(STDOUT_FILENO, "caught\n");
    while (!exists("/data/idle")) ::usleep(10'000);
    const Fd file(::open(path_through_proc(program).c_str(), O_WRONLY | O_CLOEXEC));
    write_all(STDOUT_FILENO, file && ::write(file.get(), "#!", 2) == 2 ? "written\n" : "refused\n");
}

void flood_once(int round) {
    const Fd console = open_file("/dev/kmsg", O_WRONLY);
    write_all(console.get(), "<1>" + std::string(100, '\x1b') + '\n');
    for (const unsigned port : {1, 2, 1024}) {
        const Fd socket(check(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
        const sockaddr_vm host{.svm_family = AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_HOST};
        if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&host), sizeof host) == 0)
            fail("the host took a connection");
    }
    std::vector<std::jthread> writers;
    writers.reserve(8);
    for (int writer = 0; writer < 8; ++writer) {
        writers.emplace_back([name = format("/data/{}-{}", round, writer)] {
            const Fd file = open_file(name, O_RDWR | O_CREAT, 0600);
            check(::lockf(file.get(), F_LOCK, 0), "lock");
            check(::fsync(file.get()), "sync");
            check(::unlink(name.c_str()), "remove");
        });
    }
}

void run(const std::vector<std::string>& words) {
    if (words.at(0) == "overwrite") return overwrite();
    if (words.at(0) == "swap") {
        for (;;) ::renameat2(AT_FDCWD, words.at(1).c_str(), AT_FDCWD, words.at(2).c_str(), RENAME_EXCHANGE);
    }
    for (int round = parse_number<int>(words.at(1)).value(); round > 0; --round) flood_once(round);
}

}  // namespace
}  // namespace runcell

int main(int argc, char** argv) try {
    runcell::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
    runcell::log::error(error.what());
    return 1;
}
