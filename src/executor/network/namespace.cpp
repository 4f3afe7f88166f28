#include "executor/network/namespace.h"

#include <sched.h>
#include <sys/stat.h>

#include "base/file.h"
#include "container/namespaces.h"

namespace runcell::executor {
namespace {

// Whoever may not look at the first process's namespace may not change it either.
bool is_first_processes(const std::string& path) {
    struct stat theirs {
    }, first{};
    return ::stat(path.c_str(), &theirs) == 0 && ::stat("/proc/1/ns/net", &first) == 0 &&
           theirs.st_dev == first.st_dev && theirs.st_ino == first.st_ino;
}

}  // namespace

HeldNamespaces::HeldNamespaces(const Process& first)
    : user(open_file(format("/proc/{}/ns/user", first.pid()), O_RDONLY)),
      network(open_file(format("/proc/{}/ns/net", first.pid()), O_RDONLY)) {
    if (first.wait_for_exit(std::chrono::milliseconds(0)))
        fail("container not running");  // The pid was another's.
}

bool is_runtimes_own(const oci::Namespaces& namespaces) {
    const oci::JoinedNamespace* joined = namespaces.joins(CLONE_NEWNET);
    return joined != nullptr ? container::is_own_namespace(*joined) : !namespaces.creates(CLONE_NEWNET);
}

bool is_on_host_network(const oci::Namespaces& namespaces) {
    const oci::JoinedNamespace* joined = namespaces.joins(CLONE_NEWNET);
    return within("join the network namespace", [&] { return is_runtimes_own(namespaces); }) ||
           (joined != nullptr && is_first_processes(joined->path));
}

// An ordinary user has no rights over the namespace until inside the user namespace that owns it.
void enter_network_namespace(const HeldNamespaces& held) {
    if (::setns(held.network.get(), CLONE_NEWNET) == 0) return;
    check(errno == EPERM ? ::setns(held.user.get(), CLONE_NEWUSER) : -1, "join the network namespace");
    check(::setns(held.network.get(), CLONE_NEWNET), "join the network namespace");
}

void visit_network_namespace(const HeldNamespaces& held, const std::function<void()>& step) {
    const Fd home = open_file("/proc/self/ns/net", O_RDONLY);
    // There is no way back out of a user namespace, or into a network namespace that an outer one owns.
    if (::setns(home.get(), CLONE_NEWNET) < 0) {
        return run_in_shared_child([&] {
            enter_network_namespace(held);
            step();
        });
    }
    const auto go_home = [&] { check(::setns(home.get(), CLONE_NEWNET), "leave the network namespace"); };
    check(::setns(held.network.get(), CLONE_NEWNET), "join the network namespace");
    try {
        step();
    } catch (...) {
        go_home();
        throw;
    }
    go_home();
}

}  // namespace runcell::executor
