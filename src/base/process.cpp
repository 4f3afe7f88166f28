#include "base/process.h"

#include <linux/sched.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/text.h"

namespace runcell {
namespace {

int wait_for_child(const Fd& pidfd, int options) {
    siginfo_t info{};
    check(uninterrupted([&] { return ::waitid(P_PIDFD, pidfd.get(), &info, WEXITED | __WALL | options); }),
          "wait for a child");
    return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

std::vector<char*> null_terminated(const std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
    pointers.push_back(nullptr);
    return pointers;
}

}  // namespace

std::optional<Process> Process::open(pid_t pid) {
    const auto fd = static_cast<int>(::syscall(SYS_pidfd_open, pid, 0));
    // The last two mean that the number now belongs to a thread.
    if (fd < 0 && (errno == ESRCH || errno == EINVAL || errno == ENOENT)) return std::nullopt;
    return Process(pid, Fd(check(fd, "open a process")));
}

bool Process::signal(int number) const {
    const long result = ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0);
    if (result < 0 && errno == ESRCH) return false;
    check(result, "signal a process");
    return true;
}

bool Process::wait_for_exit(Timeout timeout) const {
    return wait_readable({pidfd_.get()}, timeout).has_value();
}

int Process::reap() const {
    return wait_for_child(pidfd_, 0);
}

int Process::peek_status() const {
    return wait_for_child(pidfd_, WNOWAIT);
}

int shell_status(int wait_status) {
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

Process spawn(const SpawnOptions& options, const Channel& report, const std::function<int()>& body) {
    // This changes nothing, and the kernel refuses it exactly when a second thread exists.
    if (::unshare(CLONE_THREAD) < 0 && errno == EINVAL) fail("cannot fork a process that has threads");

    int pidfd = -1;
    clone_args arguments{.flags = options.clone_flags | CLONE_PIDFD};
    arguments.pidfd = reinterpret_cast<std::uintptr_t>(&pidfd);
    arguments.exit_signal = (options.clone_flags & CLONE_PARENT) != 0 ? 0 : SIGCHLD;
    if (options.cgroup >= 0) {
        arguments.flags |= CLONE_INTO_CGROUP;
        arguments.cgroup = options.cgroup;
    }
    const auto pid = static_cast<pid_t>(check(::syscall(SYS_clone3, &arguments, sizeof arguments), "fork"));
    if (pid > 0) return {pid, Fd(pidfd)};

    int status = 1;
    try {
        status = body();
    } catch (const ChannelBroken& broken) {
        report.send_failure(
            broken.what());  // If it is the parent that left, it has a reason of its own to give.
    } catch (const std::exception& error) {
        if (!report.send_failure(error.what())) log::error(error.what());
    }
    ::_exit(status);
}

Child spawn(const SpawnOptions& options, const std::function<int(Channel& parent)>& body) {
    std::pair<Fd, Fd> ends = make_socket_pair();
    Channel to_parent(std::move(ends.second));
    Process process = spawn(options, to_parent, [&] {
        ends.first = Fd();
        return body(to_parent);
    });
    return {std::move(process), Channel(std::move(ends.first))};
}

void run_in_shared_child(const std::function<void()>& step) {
    std::exception_ptr failure;
    auto body = [&] {
        try {
            step();
        } catch (...) {
            failure = std::current_exception();
        }
        return 0;
    };
    constexpr std::size_t stack_size = 1 << 20;
    const auto stack = std::make_unique_for_overwrite<std::byte[]>(stack_size);
    const auto enter = [](void* argument) { return (*static_cast<decltype(body)*>(argument))(); };
    int pidfd = -1;
    check(::clone(enter, stack.get() + stack_size, CLONE_VM | CLONE_FILES | CLONE_VFORK | CLONE_PIDFD, &body,
                  &pidfd),
          "fork");
    if (const int status = wait_for_child(Fd(pidfd), 0); status != 0)
        fail("a child ended with status {}", status);
    if (failure) std::rethrow_exception(failure);
}

void run_in_child(const std::function<void()>& step) {
    Child child = spawn({}, [&](Channel& parent) {
        replace_standard_streams(open_file("/dev/null", O_RDWR));
        step();
        parent.send(Done{});
        return 0;
    });
    child.process.reap();
    child.channel.receive<Done>();
}

void execute(const std::string& path, const std::vector<std::string>& arguments,
             const std::vector<std::string>& environment) {
    const std::vector<char*> argv = null_terminated(arguments);
    const std::vector<char*> envp = null_terminated(environment);
    ::execve(path.c_str(), argv.data(), envp.data());
    throw SystemError(errno, "exec", path);
}

std::string output_of(const std::string& path, const std::vector<std::string>& arguments,
                      const std::vector<std::string>& environment) {
    Pipe pipe = make_pipe();
    Child child = spawn({}, [&](Channel&) -> int {
        for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
            check(::dup2(pipe.write.get(), stream), "redirect");
        execute(path, arguments, environment);
    });
    pipe.write = Fd();
    std::string output = read_to_end(pipe.read.get());
    const int status = child.process.reap();
    child.channel.receive_unless_closed<Done>();  // Throws if it could not be run.
    if (status != 0) fail("{} ended with exit status {}: {}", path, status, trim(output));
    return output;
}

std::vector<std::string> current_environment() {
    std::vector<std::string> variables;
    for (char** variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
    return variables;
}

std::string environment_variable(const std::string& name) {
    const char* value = std::getenv(name.c_str());
    return value != nullptr ? value : "";
}

std::optional<std::string> find_program(const std::string& name) {
    const char* path = std::getenv("PATH");
    for (const std::string& folder : split(path != nullptr ? path : "/usr/local/bin:/usr/bin:/bin", ':')) {
        std::string candidate = format("{}/{}", folder, name);
        if (folder.starts_with('/') && ::access(candidate.c_str(), X_OK) == 0) return candidate;
    }
    return std::nullopt;
}

}  // namespace runcell
