// at-step N SCRIPT COMMAND...: runs a command, and just before its Nth step runs a shell script, with the
// command's pid as $1. A step is a system call that others can notice; a run of the same call counts once,
// but for renameat2, which is used where each one matters.
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"

namespace runcell {
namespace {

bool is_step(long call) {
    constexpr long steps[] = {SYS_bind,     SYS_clone3,   SYS_connect,   SYS_fchmod,  SYS_fdatasync,
                              SYS_flock,    SYS_fsync,    SYS_linkat,    SYS_mkdirat, SYS_pidfd_send_signal,
                              SYS_pwrite64, SYS_renameat, SYS_renameat2, SYS_sendmsg, SYS_symlinkat,
                              SYS_syncfs,   SYS_unlinkat, SYS_waitid,    SYS_write,
#ifdef SYS_mkdir
                              SYS_mkdir,    SYS_rmdir
#endif
    };
    return std::ranges::count(steps, call) > 0;
}

// Leaves it stopped at the step. False if it ended first.
bool run_to_step(pid_t pid, int steps, int& status) {
    long last = -1;
    for (long signal = 0; steps > 0;) {
        ::ptrace(PTRACE_SYSCALL, pid, 0, signal);
        check(::waitpid(pid, &status, 0), "wait");
        if (!WIFSTOPPED(status)) return false;
        signal = (WSTOPSIG(status) & 0x7f) == SIGTRAP ? 0 : WSTOPSIG(status);
        if (WSTOPSIG(status) != (SIGTRAP | 0x80)) continue;
        __ptrace_syscall_info stop{};
        ::ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof stop, &stop);
        if (stop.op != PTRACE_SYSCALL_INFO_ENTRY) continue;
        const auto call = static_cast<long>(stop.entry.nr);
        if (is_step(call) && (std::exchange(last, call) != call || call == SYS_renameat2)) --steps;
    }
    return true;
}

int run(const std::vector<std::string>& words) {
    const Process command = spawn({}, Channel(), [&]() -> int {
        check(::ptrace(PTRACE_TRACEME, 0, 0, 0), "be traced");
        execute(words.at(2), {words.begin() + 2, words.end()}, current_environment());
    });
    int status = 0;
    check(::waitpid(command.pid(), &status, 0), "wait");
    check(::ptrace(PTRACE_SETOPTIONS, command.pid(), 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC), "trace");
    if (!run_to_step(command.pid(), parse_number<int>(words.at(0)).value(), status))
        return shell_status(status);
    spawn({}, Channel(), [&]() -> int {
        execute("/bin/sh", {"sh", "-c", words.at(1), "sh", std::to_string(command.pid())},
                current_environment());
    }).reap();
    ::ptrace(PTRACE_DETACH, command.pid(), 0, 0);
    return command.reap();
}

}  // namespace
}  // namespace runcell

int main(int argc, char** argv) try {
    return runcell::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
    runcell::log::error(error.what());
    return 125;
}
