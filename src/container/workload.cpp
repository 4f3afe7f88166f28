#include "container/workload.h"

#include <linux/capability.h>
#include <sys/personality.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/signals.h"
#include "base/socket.h"
#include "container/command.h"
#include "container/hooks.h"
#include "container/identity.h"
#include "container/mount_calls.h"
#include "container/reaper.h"
#include "container/scheduling.h"
#include "container/terminal.h"
#include "protocol/start.h"

namespace runcell::container {
namespace {

// Afterwards the process holds nothing of the host's but these, the channel and the listener.
Fd arrange_descriptors(const Workload& workload, Channel& parent) {
    const auto count = static_cast<int>(workload.descriptors.size());
    parent = Channel(duplicate(parent.socket().get(), count));
    Fd listener = workload.start_listener < 0 ? Fd() : duplicate(workload.start_listener, count);
    std::vector<int> sources;
    sources.reserve(count);
    std::vector<int> kept = {parent.socket().get(), listener.get()};
    for (const int source : workload.descriptors) sources.push_back(duplicate(source, count).release());
    for (int number = 0; number < count; ++number) {
        kept.push_back(check(::dup2(sources[number], number), "pass a descriptor"));
    }
    log::forget_file();
    close_all_except(kept);
    return listener;
}

Fd take_terminal(const Workload& workload) {
    Terminal terminal =
        within("process.terminal", [&] { return open_terminal(workload.process.console_size); });
    adopt_terminal(terminal.slave);
    if (workload.owns_console) {
        const Fd console = open_if_exists("/dev/console", O_PATH | O_NOFOLLOW);
        if (console) attach_mount(clone_mount(terminal.slave, false), console);
    }
    return std::move(terminal.master);
}

// So that a user other than root can open /dev/stdout. The caller's own files keep their owner.
void give_streams_to_user(const oci::Process& process) {
    for (int stream = 0; stream < 3 && process.user.uid != 0; ++stream) {
        struct stat status {};
        check(::fstat(stream, &status), "stat a standard stream");
        if (!process.terminal && !S_ISFIFO(status.st_mode)) continue;
        // A user namespace may not own the pipe. The descriptor works regardless.
        if (::fchown(stream, process.user.uid, -1) < 0 && errno != EPERM && errno != EINVAL &&
            errno != EROFS) {
            throw SystemError(errno, "chown a standard stream");
        }
    }
}

void verify_inside_root() {
    // Through /proc/self/fd a working folder could lie outside; the kernel then says "(unreachable)".
    char path[PATH_MAX];
    check(::syscall(SYS_getcwd, path, sizeof path), "process.cwd: read it back");
    if (path[0] != '/') fail("process.cwd: it is outside the container's root");
}

void become_user(const Workload& workload) {
    const oci::Process& process = workload.process;
    // Either root or the user may be the only one who can enter the folder.
    const bool entered = ::chdir(process.cwd.c_str()) == 0;
    // Loading a filter without no_new_privs takes this. Keeping it lets the filter come last of all.
    const bool privileged_filter = !workload.seccomp.program.empty() && !process.no_new_privileges;
    assume_identity(process.user, process.capabilities,
                    privileged_filter ? capability_set({CAP_SYS_ADMIN}) : 0);
    if (!entered) check(::chdir(process.cwd.c_str()), "process.cwd: chdir to", process.cwd);
    verify_inside_root();
    ::umask(process.user.umask.value_or(022));
    if (process.no_new_privileges) forbid_new_privileges();
}

// As pid 1 it would ignore every signal that it does not handle; a created container should stop.
void end_on_signals() {
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
        std::signal(number, [](int caught) { ::_exit(128 + caught); });
    }
}

// The last step before a program runs, since either could stop the runtime's own work.
void confine(const Workload& workload, Channel& starter) {
    apply_rlimits(workload.process);
    Fd notifications = workload.seccomp.load();
    if (!notifications) return;
    // Left for exec to close: the filter may notify of close(2) as well.
    starter.send(protocol::SeccompListener{}, {notifications.release()});
    starter.receive<Done>();
}

}  // namespace

int become_workload(const Workload& workload, Channel& parent, Fd proc) {
    const oci::Process& process = workload.process;
    label_next_exec(process, proc);
    proc = Fd();
    Fd listener = arrange_descriptors(workload, parent);
    Fd master = process.terminal ? take_terminal(workload) : Fd();
    give_streams_to_user(process);
    std::vector<std::string> environment = complete_environment(process);
    if (!workload.keyring.empty()) join_new_keyring(workload.keyring);
    if (workload.personality) check(::personality(*workload.personality), "linux.personality: set it");
    if (workload.memory_policy) set_memory_policy(*workload.memory_policy);
    apply_priorities(process);
    become_user(workload);
    const std::string executable = find_executable(process.args.front(), environment);
    reset_signals();
    end_on_signals();

    parent.send(protocol::Ready{}, master ? std::vector{master.get()} : std::vector<int>{});
    master = Fd();
    if (!parent.receive_unless_closed<Done>()) return 1;
    if (listener) parent = Channel(accept_connection(std::exchange(listener, Fd())));
    const auto start = parent.receive_unless_closed<protocol::Start>();
    if (!start) return 1;

    std::vector<oci::Hook> hooks(workload.start_hooks.begin(), workload.start_hooks.end());
    for (oci::Hook& hook : hooks) {
        if (hook.env.empty()) hook.env = environment;
    }
    // These hooks are programs of the image's, so they get no more than the workload does.
    run_hooks(hooks, start->state, [&] { confine(workload, parent); });
    const auto run_command = [&]() -> int {
        confine(workload, parent);
        try {
            execute(executable, process.args, environment);
        } catch (const SystemError& error) {
            // A missing interpreter, say. The container has started by now, so the failure is its own.
            write_all(STDERR_FILENO, printable(error.what()) + '\n');
            return 1;
        }
    };
    if (process.with_init && ::getpid() == 1) run_below_reaper(parent, run_command);
    return run_command();
}

}  // namespace runcell::container
