#include "sandbox/jail.h"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "base/path.h"
#include "base/socket.h"
#include "container/identity.h"
#include "container/mount_calls.h"
#include "container/user_namespace.h"

namespace runcell::sandbox {
namespace {

// No account has this id, so no daemon that runs as "nobody" can trace or signal the program.
constexpr uid_t stranger = 65533;

void drop_privileges() {
    for (int capability = 0; ::prctl(PR_CAPBSET_READ, capability) >= 0; ++capability) {
        check(::prctl(PR_CAPBSET_DROP, capability), "drop a capability");
    }
    // The root of a user namespace that has no other ids is an ordinary user outside it, and stays as it is.
    if (::geteuid() == 0 && (::setresgid(stranger, stranger, stranger) == 0 || errno != EINVAL)) {
        if (::getegid() != stranger) fail("cannot change group");
        if (::getgroups(0, nullptr) != 0) check(::setgroups(0, nullptr), "drop groups");
        check(::setresuid(stranger, stranger, stranger), "change user");
    }
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3]{};
    check(::syscall(SYS_capset, &header, none), "drop capabilities");
    container::forbid_new_privileges();
    check(::prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
}

void leave_caller(const JailedProgram& jailed, std::vector<int> keep) {
    check(::setsid(), "start a session");
    sigset_t none{};
    check(::sigprocmask(SIG_SETMASK, &none, nullptr), "unblock signals");
    ::signal(SIGCHLD, SIG_DFL);
    ::signal(SIGPIPE, SIG_IGN);  // Its owner may stop listening to its output.
    const rlimit no_core{};
    check(::setrlimit(RLIMIT_CORE, &no_core), "forbid core dumps");
    ::umask(022);

    for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
        check(::dup2(jailed.output, stream), "redirect output");
    check(::dup2(make_pipe().read.get(), STDIN_FILENO), "redirect input");
    keep.insert(keep.end(), jailed.descriptors.begin(), jailed.descriptors.end());
    for (const JailedProgram::Listener& listener : jailed.listeners) keep.push_back(listener.socket);
    close_all_except(std::move(keep));
}

// The root of the jail, while it is being put together and until it is emptied.
class Root {
public:
    explicit Root(const JailedProgram& jailed) {
        check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
        std::vector<std::string> system{"/usr", "/lib", "/lib64", "/etc/ld.so.cache"};
        const std::string prefix = parent_path(parent_path(jailed.program));
        if (!is_within(prefix, "/usr")) system.push_back(prefix == "/" ? jailed.program : prefix);

        std::vector<std::pair<std::string, Fd>> sources;
        for (const std::string& path : system) {
            if (exists(path)) sources.emplace_back(path, open_file(path, O_PATH));
        }
        for (const JailedProgram::Input& input : jailed.inputs) {
            sources.emplace_back('/' + input.name, open_file(input.host_path, O_RDONLY));
        }

        // Any folder would do to build on. Every host has this one, and nothing above is in it.
        check(::mount("jail", "/proc", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"), "mount a root");
        check(::chdir("/proc"), "enter the root");
        for (const auto& [path, source] : sources) add(path, source);
        for (const JailedProgram::Listener& listener : jailed.listeners) add_listener(listener);
        if (!jailed.scratch.empty()) make_folders('.' + jailed.scratch, 0755);
        check(::syscall(SYS_pivot_root, ".", "."), "change root");
        check(::umount2(".", MNT_DETACH), "detach the host's root");
        check(::chdir("/"), "enter the root");
        restrict(AT_FDCWD, "/", AT_RECURSIVE);
        if (!jailed.scratch.empty()) add_scratch(jailed.scratch);
    }

    void empty() const {
        mount_attr writable{.attr_clr = MOUNT_ATTR_RDONLY};
        check(::mount_setattr(AT_FDCWD, "/", 0, &writable, sizeof writable), "unlock the root");
        for (const std::string& path : mounts_) check(::umount2(path.c_str(), MNT_DETACH), "unmount", path);
        for (const std::string& path : entries_) {
            for (std::string left = path; ::remove(left.c_str()) == 0;) left = parent_path(left);
        }
        restrict(AT_FDCWD, "/", 0);
    }

private:
    static void restrict(int folder, const char* path, unsigned flags) {
        mount_attr limits{.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV};
        check(::mount_setattr(folder, path, flags, &limits, sizeof limits), "make the root read-only");
    }

    void add(const std::string& path, const Fd& source) {
        const std::string target = '.' + path;
        const mode_t mode = status_of(source).st_mode;
        entries_.push_back(path);
        make_folders(S_ISDIR(mode) ? target : parent_path(target), 0755);
        if (!S_ISDIR(mode)) {
            const Fd file = open_file(target, O_WRONLY | O_CREAT, 0644);
            // The program's user could not read the original.
            if ((mode & S_IROTH) == 0) return write_all(file.get(), read_to_end(source.get(), 1 << 30));
        }
        within(path, [&] {
            container::attach_mount(container::clone_mount(source, true), open_file(target, O_PATH));
        });
        mounts_.push_back(path);
    }

    void add_listener(const JailedProgram::Listener& listener) {
        const Fd socket(listener.socket);
        const UnixAddress address(listener.name);
        check(::bind(socket.get(), address.get(), address.size), "bind", listener.name);
        check(::chmod(listener.name.c_str(), 0666), "open up", listener.name);
        check(::listen(socket.get(), 1), "listen on", listener.name);
        entries_.push_back('/' + listener.name);
    }

    void add_scratch(const std::string& path) {
        check(::mount("scratch", path.c_str(), "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
                      "size=4k,nr_inodes=8"),
              "mount", path);
        entries_.push_back(path);
        mounts_.push_back(path);
    }

    std::vector<std::string> entries_;
    std::vector<std::string> mounts_;
};

Process start_program(const JailedProgram& jailed) {
    Child child = spawn({}, [&](Channel&) -> int {
        for (const int fd : jailed.descriptors) check(::fcntl(fd, F_SETFD, 0), "pass on a descriptor");
        drop_privileges();
        execute(jailed.program, jailed.arguments, {});
    });
    child.channel.receive_unless_closed<Done>();  // It closes on exec, or brings the reason for failing.
    for (const int fd : jailed.descriptors) ::close(fd);
    return std::move(child.process);
}

int keep_watch(const JailedProgram& jailed, Channel& owner, const Process& owner_process, const Fd& end) {
    ::prctl(PR_SET_NAME, "runcell-warden");
    leave_caller(jailed, {owner.socket().get(), owner_process.pidfd().get(), end.get()});
    const Root root(jailed);
    const Process program = start_program(jailed);
    owner.send(Done{});

    enum Event { program_exited, owner_died, told_to_end, told_to_empty_root };
    const auto next_event = [&](int requests) {
        return wait_readable({program.pidfd().get(), owner_process.pidfd().get(), end.get(), requests}, {});
    };
    auto event = next_event(owner.socket().get());
    if (event == told_to_empty_root && owner.receive_unless_closed<Done>()) {
        root.empty();
        drop_privileges();
        owner.send(Done{});
        event = next_event(-1);
    }
    return event == program_exited ? program.reap() : 128 + SIGKILL;
}

}  // namespace

Jail::Jail(const JailedProgram& jailed) {
    const uid_t user = ::geteuid();
    const gid_t group = ::getegid();
    const Process self = Process::open(::getpid()).value_or(Process());
    std::uint64_t namespaces = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS;
    if (!jailed.shares_network) namespaces |= CLONE_NEWNET;
    if (user != 0) namespaces |= CLONE_NEWUSER;  // An ordinary user needs one to make the others.
    warden_ = spawn({.clone_flags = namespaces}, [&](Channel& owner) {
        if (user != 0) container::map_own_ids({user, user, 1}, {group, group, 1});
        return keep_watch(jailed, owner, self, end_);
    });
    try {
        warden_.channel.receive<Done>();
    } catch (...) {
        warden_.process.reap();
        throw;
    }
}

Jail::~Jail() {
    ::eventfd_write(end_.get(), 1);
    siginfo_t info{};
    uninterrupted([&] { return ::waitid(P_PIDFD, warden().pidfd().get(), &info, WEXITED); });
}

Fd Jail::open_scratch(const std::string& path) const {
    return open_folder(format("/proc/{}/root{}", warden().pid(), path));
}

void Jail::empty_root() {
    warden_.channel.send(Done{});
    warden_.channel.receive<Done>();
    warden_.channel = Channel();
}

}  // namespace runcell::sandbox
