#include "container/reaper.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/process.h"
#include "base/signals.h"

namespace runcell::container {

void run_below_reaper(Channel& starter, const std::function<int()>& run_command) {
    block_all_signals();
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");  // It holds the runtime's environment.
    const pid_t command = spawn({}, starter, [&] {
                              reset_signals();
                              return run_command();
                          }).pid();

    starter = Channel();
    ::prctl(PR_SET_NAME, "runcell-init");
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::close(stream);
    sigset_t all;
    sigfillset(&all);
    for (siginfo_t caught{};;) {
        // What the kernel sends for a terminal goes to the command as well.
        if (::sigwaitinfo(&all, &caught) > 0 && caught.si_signo != SIGCHLD && caught.si_code != SI_KERNEL)
            ::kill(command, caught.si_signo);
        int status = 0;
        for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
            if (ended == command) ::_exit(shell_status(status));
        }
    }
}

}  // namespace runcell::container
