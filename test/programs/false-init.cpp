// A guest's init that fails: it logs a hostile line, and then exits if /exit exists, or else says no more.
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

int main() {
    ::mkdir("/dev", 0755);
    ::mount("devtmpfs", "/dev", "devtmpfs", 0, nullptr);
    constexpr char words[] = "<2>last words \x1b[2J\n";
    if (::write(::open("/dev/kmsg", O_WRONLY | O_CLOEXEC), words, sizeof words - 1) < 0) return 2;
    while (::access("/exit", F_OK) < 0) ::pause();
    return 1;
}
