#include "executor/network/namespace.h"

#include <sched.h>
#include <sys/stat.h>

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
void enter_network_namespace(const Process& first) {
    if (::setns(first.pidfd().get(), CLONE_NEWNET) == 0) return;
    check(errno == EPERM ? ::setns(first.pidfd().get(), CLONE_NEWUSER | CLONE_NEWNET) : -1,
          "join the network namespace");
}

}  // namespace runcell::executor
