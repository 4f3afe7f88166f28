// force-call THREAD [execve|swapon]: makes a thread of another process make that call, with no path, as code
// that had taken it over might. Prints "killed" if its filter ended it for that, and otherwise "survived".
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

int main(int argc, char** argv) {
    const pid_t thread = argc >= 2 ? static_cast<pid_t>(std::strtol(argv[1], nullptr, 10)) : 0;
    const unsigned call = argc == 3 && std::string_view(argv[2]) == "swapon" ? SYS_swapon : SYS_execve;
    int status = 0;
    const auto stops_after = [&](__ptrace_request request) {
        return ::ptrace(request, thread, 0, 0) == 0 && ::waitpid(thread, &status, __WALL) == thread &&
               WIFSTOPPED(status);
    };
    user_regs_struct registers{};
    if (::ptrace(PTRACE_SEIZE, thread, 0, PTRACE_O_TRACESYSGOOD) < 0 || !stops_after(PTRACE_INTERRUPT))
        return 1;
    do {
        if (!stops_after(PTRACE_SYSCALL)) return 1;
    } while (WSTOPSIG(status) != (SIGTRAP | 0x80));

    if (::ptrace(PTRACE_GETREGS, thread, 0, &registers) < 0) return 1;
    registers.orig_rax = call;
    registers.rdi = 0;
    if (::ptrace(PTRACE_SETREGS, thread, 0, &registers) < 0) return 1;
    // A refused call is rolled back, so its number is where its result would be.
    while (stops_after(PTRACE_SYSCALL) && ::ptrace(PTRACE_GETREGS, thread, 0, &registers) == 0 &&
           registers.rax == call)
        continue;
    std::puts(WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS ? "killed" : "survived");
}
