#include "container/namespaces.h"

#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/file.h"
#include "container/user_namespace.h"

namespace runcell::container {
namespace {

struct OpenNamespace {
    int flag;
    Fd file;
};

std::vector<OpenNamespace> open_namespaces(const oci::Namespaces& namespaces) {
    std::vector<OpenNamespace> opened;
    for (const oci::JoinedNamespace& joined : namespaces.joined) {
        const std::string_view name = oci::namespace_kind(joined.flag).name;
        within(format("join the {} namespace", name), [&] {
            Fd file = open_file(joined.path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
            if (::ioctl(file.get(), NS_GET_NSTYPE) != joined.flag) fail("{} is not one", joined.path);
            if (!is_own_namespace(joined)) opened.push_back({joined.flag, std::move(file)});
        });
    }
    return opened;
}

// Some namespaces can be joined only from outside the user namespace, and some only from inside.
void join_permitted(std::vector<OpenNamespace>& namespaces) {
    std::erase_if(namespaces, [](const OpenNamespace& open) {
        return open.flag != CLONE_NEWUSER && ::setns(open.file.get(), open.flag) == 0;
    });
}

void join_rest(std::vector<OpenNamespace>& namespaces) {
    std::partition(namespaces.begin(), namespaces.end(),
                   [](const OpenNamespace& open) { return open.flag == CLONE_NEWUSER; });
    for (const OpenNamespace& open : namespaces) {
        check(::setns(open.file.get(), open.flag), "join the namespace of type",
              oci::namespace_kind(open.flag).name);
    }
    namespaces.clear();
}

// The offsets are fixed once a process is inside, and only children go inside.
void make_time_namespace(const std::vector<oci::TimeOffset>& offsets, const Fd& offsets_file) {
    check(::unshare(CLONE_NEWTIME), "make a time namespace");
    for (const oci::TimeOffset& offset : offsets) {
        const std::string line = format("{} {} {}\n", offset.clock, offset.seconds, offset.nanoseconds);
        within("linux.timeOffsets." + offset.clock, [&] { write_all(offsets_file.get(), line); });
    }
}

// Keeps a container's processes out of this one's /proc entries. An ordinary user's first process
// stays visible, or that user could not find its namespaces; it is alone in them until it execs.
void hide_from_container(bool privileged, const oci::Namespaces& namespaces) {
    if (privileged || !namespaces.creates(CLONE_NEWPID))
        check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
}

}  // namespace

Child spawn_into(const Placement& placement, const std::function<int(Channel& parent)>& body) {
    const oci::Namespaces& wanted = placement.namespaces;
    std::vector<OpenNamespace> to_join = open_namespaces(wanted);
    const bool privileged = ::geteuid() == 0;
    const int birth_cgroup = placement.cgroup.birth_folder();
    const auto at_birth =
        static_cast<unsigned>(wanted.created & ~(CLONE_NEWCGROUP | CLONE_NEWUSER | CLONE_NEWTIME));

    const auto enter_cgroup = [&] {
        placement.before_cgroup();
        placement.cgroup.enter();
        placement.after_cgroup();
    };
    const auto run_body = [&](Channel& parent) {
        // A cgroup namespace is rooted where its maker is, so it comes after the move.
        if (wanted.creates(CLONE_NEWCGROUP)) check(::unshare(CLONE_NEWCGROUP), "make a cgroup namespace");
        check(::setsid(), "start a session");
        return body(parent);
    };

    if (to_join.empty() && !wanted.creates(CLONE_NEWUSER | CLONE_NEWTIME)) {
        return spawn({at_birth, birth_cgroup}, [&](Channel& parent) {
            enter_cgroup();
            hide_from_container(privileged, wanted);
            return run_body(parent);
        });
    }

    // Pid and time namespaces take in only children, so a go-between enters them and forks again.
    Child go_between = spawn({0, birth_cgroup}, [&](Channel& parent) {
        enter_cgroup();
        const Fd offsets =
            wanted.time_offsets.empty() ? Fd() : open_file("/proc/self/timens_offsets", O_WRONLY);
        join_permitted(to_join);
        if (wanted.creates(CLONE_NEWUSER)) {
            check(::unshare(CLONE_NEWUSER), "make a user namespace");
            parent.send(Done{});
            parent.receive<Done>();
        }
        join_rest(to_join);
        if (wanted.creates(CLONE_NEWTIME)) make_time_namespace(wanted.time_offsets, offsets);
        if (wanted.has(CLONE_NEWUSER)) become_namespace_root();
        hide_from_container(privileged, wanted);
        const Process process = spawn({at_birth | CLONE_PARENT}, parent, [&] {
            parent.receive<Done>();  // The channel is the go-between's until then.
            return run_body(parent);
        });
        parent.send(process.pid(), {process.pidfd().get()});
        return 0;
    });

    Channel& channel = go_between.channel;
    try {
        if (wanted.creates(CLONE_NEWUSER)) {
            channel.receive<Done>();
            write_id_mappings(go_between.process.pid(), wanted.id_mappings);
            channel.send(Done{});
        }
        const auto pid = channel.receive<pid_t>();
        Process process(pid, channel.take_fd());
        channel.send(Done{});
        go_between.process.reap();
        return {std::move(process), std::move(channel)};
    } catch (...) {
        go_between.process.signal(SIGKILL);
        go_between.process.reap();
        throw;
    }
}

oci::Namespaces namespaces_of(const Process& process) {
    oci::Namespaces namespaces;
    for (const oci::NamespaceKind& kind : oci::namespace_kinds()) {
        if (!exists(format("/proc/self/ns/{}", kind.file))) continue;
        oci::JoinedNamespace joined{kind.flag, format("/proc/{}/ns/{}", process.pid(), kind.file)};
        if (!is_own_namespace(joined)) namespaces.joined.push_back(std::move(joined));
    }
    return namespaces;
}

bool is_own_namespace(const oci::JoinedNamespace& joined) {
    const auto identify = [](const std::string& path) {
        struct stat status {};
        check(::stat(path.c_str(), &status), "open", path);
        return status;
    };
    const struct stat theirs = identify(joined.path);
    const struct stat ours = identify(format("/proc/self/ns/{}", oci::namespace_kind(joined.flag).file));
    return theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
}

}  // namespace runcell::container
