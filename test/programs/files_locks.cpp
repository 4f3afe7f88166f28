// files_locks check FOLDER...     checks the rules of locks among one container's processes
// files_locks try KIND PATH       prints "got" or "busy"; a KIND is flock or posix
// files_locks hold KIND PATH      waits for the lock, prints "got", and keeps it until killed
// files_locks give-up KIND PATH   waits until a timer's signal, and prints "interrupted"
// files_locks even|odd KIND PATH  under the lock, raises a mapped count whenever it is so, up to 10
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/time.h>

#include <csignal>

#include "test/programs/files.h"

namespace runcell::test {
namespace {

int lock_byte(const Fd& file, int command, short type, off_t byte = 0) {
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    return ::fcntl(file.get(), command, &range);
}

bool is_free(const char* path) {
    return in_child([&] {
               ::_exit(lock_byte(open_file(path, O_RDWR), F_SETLK, F_WRLCK) == 0 ? 0 : 1);
           }).reap() == 0;
}

void interrupt_often() {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    const itimerval often{{0, 100'000}, {0, 100'000}};
    require(::sigaction(SIGALRM, &action, nullptr) == 0 && ::setitimer(ITIMER_REAL, &often, nullptr) == 0);
}

void any_close_unlocks() {
    const Fd file = make_file("file");
    Fd earlier = open_file("file", O_RDONLY);
    require(lock_byte(file, F_SETLK, F_WRLCK) == 0 && !is_free("file"));
    earlier = {};
    require(is_free("file"));
}

void an_exit_unlocks() {
    make_file("file");
    const Fd inherited = open_file("file", O_RDONLY);
    require(in_child([&] { require(lock_byte(inherited, F_SETLK, F_RDLCK) == 0); }).reap() == 0);
    require(is_free("file"));
}

void open_file_locks_last_until_the_last_close() {
    Fd file = make_file("file");
    require(lock_byte(file, F_OFD_SETLK, F_WRLCK) == 0 && ::flock(file.get(), LOCK_EX) == 0);
    Fd twin = duplicate(file.get());
    file = open_file("file", O_RDWR);
    require(failed_with(lock_byte(file, F_OFD_SETLK, F_RDLCK), EAGAIN));
    require(failed_with(::flock(file.get(), LOCK_SH | LOCK_NB), EWOULDBLOCK));
    twin = {};
    require(is_free("file") && ::flock(file.get(), LOCK_SH | LOCK_NB) == 0);
}

void the_holder_is_named() {
    const Fd file = make_file("file");
    require(lock_byte(file, F_SETLK, F_WRLCK, 7) == 0);
    const Process asker = in_child([&] {
        struct flock found = {.l_type = F_RDLCK};
        require(::fcntl(file.get(), F_GETLK, &found) == 0);
        require(found.l_type == F_WRLCK && found.l_start == 7 && found.l_pid == ::getppid());
    });
    require(asker.reap() == 0);
}

// Whichever of the two waits second is refused, and its exit lets the other through.
void a_deadlock_is_refused() {
    const Fd file = make_file("file");
    const Pipe ready[] = {make_pipe(), make_pipe()};
    const auto contend = [&](int own) {
        return in_child([&] {
            require(lock_byte(file, F_SETLK, F_WRLCK, own) == 0);
            write_all(ready[own].write.get(), "!");
            wait_readable({ready[1 - own].read.get()});
            ::_exit(lock_byte(file, F_SETLKW, F_WRLCK, 1 - own) == 0 ? 0 : errno);
        });
    };
    const Process first = contend(0), second = contend(1);
    require(first.reap() + second.reap() == EDEADLK);
}

void a_counter_loses_no_update() {
    const Fd file = make_file("file", std::string(sizeof(int), '\0'));
    int count = 0;
    const auto add_fifty = [&] {
        for (int round = 0; round < 50; ++round) {
            require(lock_byte(file, F_SETLKW, F_WRLCK) == 0 &&
                    ::pread(file.get(), &count, sizeof count, 0) > 0);
            ++count;
            require(::pwrite(file.get(), &count, sizeof count, 0) > 0 &&
                    lock_byte(file, F_SETLK, F_UNLCK) == 0);
        }
    };
    for (const Process& adder : {in_child(add_fifty), in_child(add_fifty), in_child(add_fifty)}) {
        require(adder.reap() == 0);
    }
    require(::pread(file.get(), &count, sizeof count, 0) > 0 && count == 150);
}

void count_in_turn(int parity, const std::string& kind, const std::string& path) {
    const Fd file = open_file(path, O_RDWR);
    auto* count =
        static_cast<volatile char*>(::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
    require(count != MAP_FAILED);
    ::alarm(100);
    for (bool done = false; !done; ::usleep(10'000)) {
        require((kind == "flock" ? ::flock(file.get(), LOCK_EX) : lock_byte(file, F_SETLKW, F_WRLCK)) == 0);
        done = *count == 10;
        if (!done && *count % 2 == parity) *count = static_cast<char>(*count + 1);
        require((kind == "flock" ? ::flock(file.get(), LOCK_UN) : lock_byte(file, F_SETLK, F_UNLCK)) == 0);
    }
}

void take_lock(const std::string& action, const std::string& kind, const std::string& path) {
    if (action == "even" || action == "odd") return count_in_turn(action == "odd" ? 1 : 0, kind, path);
    const bool waits = action != "try";
    const Fd file = open_file(path, kind == "flock" ? O_RDONLY : O_RDWR);
    if (action == "give-up") interrupt_often();
    const int result = kind == "flock" ? ::flock(file.get(), waits ? LOCK_EX : LOCK_EX | LOCK_NB)
                                       : lock_byte(file, waits ? F_SETLKW : F_SETLK, F_WRLCK);
    require(result == 0 || errno == EAGAIN || errno == EINTR);
    write_all(STDOUT_FILENO, result == 0 ? "got\n" : errno == EAGAIN ? "busy\n" : "interrupted\n");
    if (action == "hold") ::pause();
}

}  // namespace
}  // namespace runcell::test

int main(int count, char** arguments) {
    using namespace runcell::test;
    if (count < 3) return 2;
    if (std::string_view(arguments[1]) != "check") {
        return count == 4 ? report_failure([&] { take_lock(arguments[1], arguments[2], arguments[3]); }) : 2;
    }
    return run_checks({{"any-close", any_close_unlocks},
                       {"exit", an_exit_unlocks},
                       {"open-file-locks", open_file_locks_last_until_the_last_close},
                       {"holder", the_holder_is_named},
                       {"deadlock", a_deadlock_is_refused},
                       {"counter", a_counter_loses_no_update}},
                      {arguments + 2, arguments + count});
}
