// force-call THREAD [execve|swapon]: makes a thread of another process make that call, with no path, as code
// that had taken it over might. Prints "killed" if its filter ended it for that, and otherwise "survived".
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

// In a thread that has stopped on its way into another.
bool replace_call(pid_t thread, unsigned call) {
    user_regs_struct registers{};
    iovec all{&registers, sizeof registers};
    if (::ptrace(PTRACE_GETREGSET, thread, NT_PRSTATUS, &all) < 0) return false;
#ifdef __aarch64__
    iovec number{&call, sizeof call};
    if (::ptrace(PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, &number) < 0) return false;
    registers.regs[0] = 0;
#else
    registers.orig_rax = call;
    registers.rdi = 0;
#endif
    return ::ptrace(PTRACE_SETREGSET, thread, NT_PRSTATUS, &all) == 0;
}

bool call_has_failed(pid_t thread) {
    __ptrace_syscall_info stop{};
    ::ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof stop, &stop);
    return stop.op == PTRACE_SYSCALL_INFO_EXIT && stop.exit.is_error != 0;
}

}  // namespace

int main(int argc, char** argv) {
    const pid_t thread = argc >= 2 ? static_cast<pid_t>(std::strtol(argv[1], nullptr, 10)) : 0;
    const unsigned call = argc == 3 && std::string_view(argv[2]) == "swapon" ? SYS_swapon : SYS_execve;
    int status = 0;
    const auto stops_after = [&](__ptrace_request request) {
        return ::ptrace(request, thread, 0, 0) == 0 && ::waitpid(thread, &status, __WALL) == thread &&
               WIFSTOPPED(status);
    };
    if (::ptrace(PTRACE_SEIZE, thread, 0, PTRACE_O_TRACESYSGOOD) < 0 || !stops_after(PTRACE_INTERRUPT))
        return 1;
    do {
        if (!stops_after(PTRACE_SYSCALL)) return 1;
    } while (WSTOPSIG(status) != (SIGTRAP | 0x80));

    if (!replace_call(thread, call)) return 1;
    // A call that the filter refuses is rolled back, and so has no error.
    while (stops_after(PTRACE_SYSCALL) && !call_has_failed(thread)) continue;
    std::puts(WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS ? "killed" : "survived");
}
