#include "container/reaper.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/process.h"
#include "base/signals.h"
#include "container/offline_hint.h"

namespace runcell::container {
namespace {

using namespace std::chrono;

bool interrupts_job(int signal) {
    return signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
}

// A terminal or a shell sends these to a whole process group.
bool is_for_job(int signal) {
    return interrupts_job(signal) || signal == SIGTSTP || signal == SIGCONT || signal == SIGWINCH;
}

void pass_on(const siginfo_t& caught, pid_t command) {
    // What the kernel or this process sent to this process's group has reached the rest of it.
    if (caught.si_signo == SIGCHLD || caught.si_code == SI_KERNEL || caught.si_pid == 1) return;
    if (!is_for_job(caught.si_signo)) {
        ::kill(command, caught.si_signo);
    } else if (const pid_t group = ::getpgid(command); group > 0) {
        ::kill(group == 1 ? 0 : -group, caught.si_signo);  // -1 would mean every process.
    }
}

// A shell dies of Ctrl-C at once, while a `make` below it has yet to remove a half-written target. The end of
// pid 1 would kill that.
void let_job_clean_up(const sigset_t& all) {
    const auto deadline = steady_clock::now() + 2s;
    const timespec moment{.tv_nsec = 50'000'000};
    for (pid_t ended = 0; steady_clock::now() < deadline && (ended = ::waitpid(-1, nullptr, WNOHANG)) >= 0;) {
        if (ended == 0) ::sigtimedwait(&all, nullptr, &moment);
    }
}

}  // namespace

void run_below_reaper(Channel& starter, const std::function<int()>& run_command) {
    block_all_signals();
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");  // It holds the runtime's environment.
    // SIGTSTP stops nothing in this process's group, which is orphaned. With a terminal of the container's
    // own that is as well, since no shell is there to continue the job.
    const bool has_terminal = ::tcgetpgrp(STDIN_FILENO) > 0;
    const pid_t command = spawn({}, starter, [&] {
                              if (!has_terminal) check(::setpgid(0, 0), "start a process group");
                              reset_signals();
                              return run_command();
                          }).pid();
    if (!has_terminal) ::setpgid(command, command);  // Whichever runs first.

    starter = Channel();
    ::prctl(PR_SET_NAME, "runcell-init");
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) ::close(stream);
    sigset_t all;
    sigfillset(&all);
    for (siginfo_t caught{};;) {
        if (::sigwaitinfo(&all, &caught) > 0) pass_on(caught, command);
        int status = 0;
        for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
            if (ended != command) continue;
            if (WIFSIGNALED(status) && interrupts_job(WTERMSIG(status))) let_job_clean_up(all);
            const std::string hint = offline_hint(status != 0);
            [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, hint.data(), hint.size());
            ::_exit(shell_status(status));
        }
    }
}

}  // namespace runcell::container
