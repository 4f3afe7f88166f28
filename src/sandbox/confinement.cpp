#include "sandbox/confinement.h"

#include <linux/capability.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "container/identity.h"
#include "container/mount_calls.h"
#include "container/selinux.h"
#include "container/user_namespace.h"
#include "sandbox/allowed_calls.h"

namespace runcell::sandbox {
namespace {

void make_root(const char* folder) {
    check(::chdir(folder), "enter", folder);
    check(::chroot("."), "change the root to", folder);
}

void lock_down(std::uint64_t capabilities, const AllowList& calls) {
    ::mallopt(M_ARENA_MAX, 1);  // For a second arena, the allocator would read files in /sys and /proc.
    container::keep_capabilities(capabilities);
    container::forbid_new_privileges();
    calls.load();
}

// The mount lasts as long as the result.
[[nodiscard]] Fd enter_empty_root() {
    Fd root = container::make_tmpfs(MOUNT_ATTR_RDONLY);
    container::change_root(root);
    return root;
}

}  // namespace

void confine_stand_in() {
    lock_down(0, allowed_calls::stand_in());
}

void confine_likeness() {
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    lock_down(0, allowed_calls::likeness());
}

void confine_socket_relay(const oci::User& user, std::uint64_t capabilities) {
    make_root("/proc/self/fd");
    container::assume_identity(user, {.effective = capabilities, .permitted = capabilities}, 0);
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    lock_down(capabilities, allowed_calls::socket_relay());
}

Fd confine_broker() {
    check(::unshare(CLONE_NEWNET), "make a network namespace");
    make_root("/proc/self/fd");
    Fd root = open_file("/", O_PATH);
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    lock_down(container::capability_set({CAP_DAC_OVERRIDE, CAP_SETGID, CAP_SETUID}), allowed_calls::broker());
    return root;
}

void confine_network_relay(bool host_network, bool low_ports) {
    if (!host_network) make_root("/proc/self/fdinfo");  // On the host's, an ordinary user could not.
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    lock_down(low_ports ? container::capability_set({CAP_NET_BIND_SERVICE}) : 0,
              allowed_calls::network_relay());
}

void confine_router() {
    make_root("/proc/self/fdinfo");
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    lock_down(container::capability_set({CAP_NET_RAW, CAP_SETGID, CAP_SETUID}), allowed_calls::router());
}

Fd confine_template_builder() {
    Fd root = enter_empty_root();
    lock_down(0, allowed_calls::template_builder());
    return root;
}

Fd confine_pager() {
    Fd root = enter_empty_root();
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    lock_down(0, allowed_calls::pager());
    return root;
}

Fd confine_secret_proxy() {
    Fd root = enter_empty_root();
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    lock_down(0, allowed_calls::secret_proxy());
    return root;
}

MonitorJail::MonitorJail(bool uses_kvm)
    : uses_kvm_(uses_kvm), placeholder_(duplicate(STDIN_FILENO)), own_descriptors_(placeholder_.get()) {}

void MonitorJail::enter(const Fd& stand_in, int namespaces, const oci::Process& process) {
    const bool new_users = (namespaces & CLONE_NEWUSER) != 0;
    // An ordinary user can mount only from inside. Root, once inside, could no longer reach the stand-in.
    const int joined_first = new_users && ::geteuid() != 0 ? CLONE_NEWUSER : 0;
    if (joined_first != 0)
        check(::setns(stand_in.get(), joined_first), "join the container's user namespace");
    if (joined_first != 0 || container::is_rootless())
        check(::unshare(CLONE_NEWNS), "make a mount namespace");
    const Fd proc = open_file("/proc", O_PATH);
    // A mount of its own, from which ".." does not lead on to the rest of /proc.
    const Fd descriptors = container::clone_mount(open_file("self/fd", O_PATH, 0, proc.get()), false);
    check(::dup3(descriptors.get(), own_descriptors_, O_CLOEXEC), "keep a descriptor");

    check(::setns(stand_in.get(), (namespaces & ~joined_first) | CLONE_NEWNS),
          "join the container's namespaces");
    if (new_users) container::become_namespace_root();
    empty_root_ = enter_empty_root();
    check(::fchdir(own_descriptors_), "enter /proc/self/fd");
    container::enter_apparmor_profile(process.apparmor_profile, proc);
    container::selinux::enter_label(process.selinux_label, proc);
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");

    lock_down(container::capability_set({CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_MKNOD,
                                         CAP_SETFCAP, CAP_SETGID, CAP_SETUID}),
              allowed_calls::monitor(uses_kvm_));
}

void confine_vcpu_thread() {
    allowed_calls::vcpu_thread().load();
}

void confine_file_thread() {
    allowed_calls::file_thread().load();
}

}  // namespace runcell::sandbox
