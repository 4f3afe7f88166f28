// Holds what a checkpoint must carry, in the working folder, and says "ready". At a line of input it
// says "intact clone" or "intact original", or what has been lost.
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <iostream>

#include "test/programs/files.h"

namespace runcell::test {
namespace {

std::string read_next(const Fd& file, std::size_t size) {
    std::string text(size, '\0');
    text.resize(read_some(file.get(), text));
    return text;
}

void hold() {
    const Fd locked = make_file("locked"), whole = make_file("whole"), mapped = make_file("mapped", "....");
    struct flock range = {.l_type = F_WRLCK, .l_start = 10, .l_len = 5};
    require(::fcntl(locked.get(), F_SETLK, &range) == 0 && ::flock(whole.get(), LOCK_EX) == 0);
    auto* shared =
        static_cast<char*>(::mmap(nullptr, 4, PROT_READ | PROT_WRITE, MAP_SHARED, mapped.get(), 0));
    shared[0] = 'a';

    const Fd deleted = make_file("deleted", "head", 0640), offset = make_file("offset", "0123456789");
    require(::pwrite(deleted.get(), "tail", 4, 1 << 30) == 4 && ::unlink("deleted") == 0);
    require(::lseek(offset.get(), 3, SEEK_SET) == 3);
    const ino_t number = status_at("offset").st_ino;
    const Fd hostname = open_file("/proc/sys/kernel/hostname", O_RDONLY);
    write_all(STDOUT_FILENO, "ready\n");

    for (std::string line; std::getline(std::cin, line);) {
        require(read_next(offset, 2) == "34" && status_at("offset").st_ino == number);
        require(::lseek(deleted.get(), 0, SEEK_SET) == 0 && read_next(deleted, 4) == "head");
        require(::lseek(deleted.get(), -4, SEEK_END) == 1 << 30 && read_next(deleted, 8) == "tail");
        require(::pwrite(deleted.get(), "mine", 4, 0) == 4 &&
                (status_of(deleted).st_mode & ALLPERMS) == 0640);
        require(shared[0] == 'a');
        shared[1] = 'b';
        require(::msync(shared, 4, MS_SYNC) == 0 && read_file("mapped") == "ab..");
        const Process rival = in_child([&] {
            require(failed_with(::fcntl(locked.get(), F_SETLK, &range), EAGAIN));
            require(failed_with(::flock(open_file("whole", O_RDONLY).get(), LOCK_SH | LOCK_NB), EAGAIN));
        });
        require(rival.reap() == 0);
        pollfd news{hostname.get(), POLLPRI, 0};
        write_all(STDOUT_FILENO, ::poll(&news, 1, 0) == 1 ? "intact clone\n" : "intact original\n");
    }
}

}  // namespace
}  // namespace runcell::test

int main() {
    return runcell::test::report_failure(runcell::test::hold);
}
