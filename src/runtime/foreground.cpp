#include "runtime/foreground.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "base/process_status.h"
#include "base/signals.h"
#include "container/terminal.h"

namespace runcell::runtime {
namespace {

Fd find_caller_terminal() {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (::isatty(stream) == 1) return duplicate(stream);
    }
    return Fd(::open("/dev/tty", O_RDWR | O_CLOEXEC));
}

bool is_ignored(int signal) {
    struct sigaction action {};
    return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

// A signal wakes the process, so it has been dealt with once that sleeps again with none pending.
bool is_idle(const Process& child) {
    return read_file(format("/proc/{}/status", child.pid())).find("ShdPnd:\t0000000000000000") !=
               std::string::npos &&
           read_process_status(child.pid()).value_or(ProcessStatus{}).state == 'S';
}

bool has_stopped(const Process& child) {
    siginfo_t change{};
    return ::waitid(P_PIDFD, child.pidfd().get(), &change, WSTOPPED | WNOHANG | __WALL) == 0 &&
           change.si_pid != 0;
}

// Bounded, since a paused container does nothing.
void await(const Process& child, bool (*condition)(const Process&)) {
    for (int tries = 0; tries < 1000; ++tries) {
        if (child.wait_for_exit(std::chrono::milliseconds(2)) || condition(child)) return;
    }
}

// Returns once this process is continued, or at once if it has no shell to do that.
void stop_until_continued() {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    ::raise(SIGTSTP);
    ::sigprocmask(SIG_UNBLOCK, &stop, nullptr);
    ::sigprocmask(SIG_BLOCK, &stop, nullptr);
}

void suspend(const Process& child) {
    child.signal(SIGTSTP);
    await(child, is_idle);
    child.signal(SIGSTOP);  // A stand-in would go on reading what is typed for the shell.
    await(child, has_stopped);
    stop_until_continued();
    child.signal(SIGCONT);
}

}  // namespace

Foreground::Foreground(Fd terminal_master, bool is_job)
    : is_job_(is_job), signals_(catch_all_signals()), master_(std::move(terminal_master)) {
    if (!master_) return;
    set_nonblocking(master_);
    container::keep_plain_newlines(master_);
    caller_terminal_ = find_caller_terminal();
    copy_size();
    termios settings{};
    if (::tcgetattr(STDIN_FILENO, &settings) < 0) return;
    saved_settings_ = settings;
    ::cfmakeraw(&settings);
    settings.c_oflag |= OPOST;  // The caller's terminal adds the carriage returns.
    check(::tcsetattr(STDIN_FILENO, TCSANOW, &settings), "make the terminal raw");
}

Foreground::~Foreground() {
    if (saved_settings_) ::tcsetattr(STDIN_FILENO, TCSADRAIN, &*saved_settings_);
}

int Foreground::attend(const Process& child) {
    for (;;) {
        const bool connected = master_ && output_open_;
        pollfd events[] = {
            {child.pidfd().get(), POLLIN, 0},
            {signals_.get(), POLLIN, 0},
            {connected ? master_.get() : -1, static_cast<short>(POLLIN | (input_.empty() ? 0 : POLLOUT)), 0},
            {connected && input_open_ && input_.empty() ? STDIN_FILENO : -1, POLLIN, 0}};
        check(uninterrupted([&] { return ::poll(events, std::size(events), -1); }), "poll");
        if (events[0].revents != 0) break;
        if (events[1].revents != 0) pass_on(next_signal(signals_), child);
        if ((events[2].revents & ~POLLOUT) != 0) copy_output();
        if ((events[2].revents & POLLOUT) != 0) write_input();
        if (events[3].revents != 0) read_input();
    }
    // Bounded, since a survivor of an exec may write for ever. A terminal holds far less than this.
    for (int reads_left = 256; master_ && reads_left > 0 && copy_output(); --reads_left) {
    }
    return child.reap();
}

void Foreground::pass_on(int signal, const Process& child) const {
    if (signal == SIGCHLD || (is_job_ && signal == SIGHUP && is_ignored(signal))) return;
    if (signal == SIGWINCH && master_) return copy_size();
    if (signal == SIGTSTP && is_job_ && !master_) return suspend(child);
    child.signal(signal);
}

void Foreground::copy_size() const {
    const oci::ConsoleSize size = container::terminal_size(caller_terminal_.get());
    if (size.height != 0 || size.width != 0) container::resize_terminal(master_, size);
}

void Foreground::read_input() {
    char buffer[4096];
    const ssize_t count = ::read(STDIN_FILENO, buffer, sizeof buffer);
    if (count > 0) input_.assign(buffer, count);
    input_open_ = count > 0 || (count < 0 && errno == EAGAIN);
}

void Foreground::write_input() {
    const ssize_t count = ::write(master_.get(), input_.data(), input_.size());
    if (count >= 0 || errno != EAGAIN) input_.erase(0, count);
}

bool Foreground::copy_output() {
    char buffer[16 << 10];
    const ssize_t count = ::read(master_.get(), buffer, sizeof buffer);
    output_open_ = count > 0 || (count < 0 && errno == EAGAIN);
    try {
        if (count > 0) write_all(STDOUT_FILENO, {buffer, static_cast<std::size_t>(count)});
    } catch (const SystemError&) {
        // Nobody reads. The SIGPIPE that this raised is passed on like any other signal.
    }
    return count > 0;
}

}  // namespace runcell::runtime
