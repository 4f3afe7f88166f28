#include "executor/vm/stand_in/podman_proc.h"

#include <sched.h>
#include <sys/mount.h>

#include "base/error.h"
#include "base/file.h"

namespace runcell::executor::vm {

Fd show_processes_to_podman(const oci::Spec& spec, const Fd& proc) {
    const auto manager = spec.annotations.find("io.container.manager");
    if (manager == spec.annotations.end() || manager->second != "libpod") return {};
    if (std::ranges::count(spec.mounts, "/proc", &oci::Mount::destination) == 0) return {};
    Fd exported = open_file("self/ns/mnt", O_RDONLY, 0, proc.get());
    check(::unshare(CLONE_NEWNS), "copy the mount namespace");
    check(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "detach the copy from the export");
    // A user namespace may not mount one here. `podman top` then says that there is none.
    if (::mount("proc", "/proc", "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) < 0 &&
        errno != EPERM)
        throw SystemError(errno, "mount /proc for Podman");
    return exported;
}

}  // namespace runcell::executor::vm
