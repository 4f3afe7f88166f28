// The init of the benchmark's plain QEMU guests. It runs its arguments, with the kernel's log as their
// output, and restarts the machine if they succeed. Otherwise it exits, and the kernel panics.
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace {

// With the controllers that a container has, whose accounting is part of the guest's work.
bool enter_cgroup() {
    const auto set = [](const char* path, const char* value) {
        return ::write(::open(path, O_WRONLY | O_CLOEXEC), value, std::strlen(value)) > 0;
    };
    return ::mount("cgroup2", "/sys", "cgroup2", 0, nullptr) == 0 &&
           set("/sys/cgroup.subtree_control", "+cpu +memory +pids") && ::mkdir("/sys/all", 0755) == 0 &&
           set("/sys/all/cgroup.subtree_control", "+cpu +memory +pids") &&
           ::mkdir("/sys/all/one", 0755) == 0 && set("/sys/all/one/cgroup.procs", "0");
}

}  // namespace

int main(int, char** argv) {
    ::mount("devtmpfs", "/dev", "devtmpfs", 0, nullptr);
    for (const char* stream : {"/dev/null", "/dev/kmsg", "/dev/kmsg"}) {
        ::open(stream, O_RDWR);  // NOLINT(android-cloexec-open)
    }
    if (std::getenv("IN_CGROUP") != nullptr && !enter_cgroup()) return 1;
    if (::fork() == 0) {
        ::execv(argv[1], argv + 1);
        ::_exit(127);
    }
    int status = 1;
    ::wait(&status);
    if (status == 0) ::reboot(RB_AUTOBOOT);
    return 1;
}
