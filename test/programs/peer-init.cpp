// The init of the benchmark's plain QEMU guests. It runs its arguments, with the kernel's log as their
// output, and restarts the machine if they succeed. Otherwise it exits, and the kernel panics.
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <unistd.h>

#include <initializer_list>

int main(int, char** argv) {
    ::mount("devtmpfs", "/dev", "devtmpfs", 0, nullptr);
    for (const char* stream : {"/dev/null", "/dev/kmsg", "/dev/kmsg"}) {
        ::open(stream, O_RDWR);  // NOLINT(android-cloexec-open)
    }
    if (::fork() == 0) {
        ::execv(argv[1], argv + 1);
        ::_exit(127);
    }
    int status = 1;
    ::wait(&status);
    if (status == 0) ::reboot(RB_AUTOBOOT);
    return 1;
}
