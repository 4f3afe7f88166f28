#include "executor/vm/confinement.h"

#include <linux/capability.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <malloc.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "container/identity.h"
#include "container/mount_calls.h"
#include "container/user_namespace.h"
#include "executor/vm/allow_list.h"
#include "fs/system_calls.h"

namespace runcell::executor::vm {
namespace {

// An ioctl is known by its type and number. The rest of a request is the size of its structure.
void allow_ioctls(AllowList& list, std::initializer_list<unsigned long> requests) {
    constexpr std::uint32_t mask = 0xffff;
    std::vector<std::uint32_t> values;
    for (const unsigned long request : requests) values.push_back(request & mask);
    list.allow_if(SYS_ioctl, 1, mask, values);
}

// Memory that is never executable, locks, and ending.
AllowList any_thread() {
    AllowList list;
    list.allow({SYS_brk, SYS_clock_gettime, SYS_exit, SYS_exit_group, SYS_futex, SYS_madvise, SYS_mremap,
                SYS_munmap, SYS_restart_syscall, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_write});
    return list.allow_if(SYS_mmap, 2, PROT_EXEC, {0}).allow_if(SYS_mprotect, 2, PROT_EXEC, {0});
}

// A filter cannot read the flags of clone3, so the C library is made to fall back on clone.
void allow_starting_threads(AllowList& list) {
    list.answer_unimplemented(SYS_clone3).allow_if(SYS_clone, 0, CLONE_THREAD, {CLONE_THREAD});
    list.allow({SYS_rseq, SYS_rt_sigaction, SYS_set_robust_list});
}

void allow_serving_files(AllowList& list) {
    allow_starting_threads(list);
    list.allow(fs::system_calls).allow({SYS_close, SYS_poll, SYS_read, SYS_seccomp});
}

AllowList event_loop_thread(Accelerator accelerator) {
    AllowList list = any_thread();
    allow_starting_threads(list);
    list.allow({SYS_accept4, SYS_close, SYS_epoll_ctl, SYS_epoll_wait, SYS_eventfd2, SYS_fcntl, SYS_getegid,
                SYS_geteuid, SYS_poll, SYS_read, SYS_readv, SYS_recvmsg, SYS_seccomp, SYS_sendmsg,
                SYS_shutdown, SYS_writev});
    if (accelerator == Accelerator::software)
        return list.allow({SYS_dup3, SYS_fstat, SYS_newfstatat, SYS_waitid});
    allow_ioctls(list, {KVM_IRQ_LINE, KVM_RUN});
    const auto self = static_cast<std::uint32_t>(::getpid());
    return list.allow({SYS_getpid}).allow_if(SYS_tgkill, 0, UINT32_MAX, {self});
}

AllowList helper_process() {
    return any_thread().allow({SYS_close, SYS_connect, SYS_epoll_ctl, SYS_epoll_wait, SYS_poll, SYS_read,
                               SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto});
}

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

Fd make_empty_root() {
    const Fd context(check(::fsopen("tmpfs", FSOPEN_CLOEXEC), "make an empty root"));
    check(::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "make an empty root");
    return Fd(check(::fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY), "mount an empty root"));
}

}  // namespace

void confine_stand_in() {
    AllowList list = any_thread();
    allow_starting_threads(list);
    allow_ioctls(list, {TCGETS, _IOR('T', 0x2A, int) /* TCGETS2 */, TIOCGWINSZ});
    list.allow({SYS_accept4, SYS_close, SYS_flock, SYS_lseek, SYS_poll, SYS_pwrite64, SYS_read, SYS_recvfrom,
                SYS_recvmsg, SYS_sendmsg, SYS_sendto, SYS_shutdown, SYS_timerfd_settime});
    lock_down(0, list);
}

void confine_socket_relay(const oci::User& user, std::uint64_t capabilities) {
    make_root("/proc/self/fd");
    container::assume_identity(user, {.effective = capabilities, .permitted = capabilities}, 0);
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    AllowList list = helper_process();
    list.allow({SYS_setgroups, SYS_setresgid, SYS_setresuid, SYS_timerfd_settime});
    lock_down(capabilities, list.allow_if(SYS_socket, 0, UINT32_MAX, {AF_UNIX}));
}

void confine_network_keeper(bool host_network, bool low_ports) {
    AllowList list = helper_process();
    list.allow(
        {SYS_accept4, SYS_bind, SYS_getrandom, SYS_getsockname, SYS_listen, SYS_lseek, SYS_setsockopt});
    list.allow_if(SYS_socket, 0, UINT32_MAX, {AF_INET, AF_INET6});
    std::uint64_t capabilities = low_ports ? container::capability_set({CAP_NET_BIND_SERVICE}) : 0;
    if (host_network) {
        check(::chdir("/"), "leave the bundle");  // It has no call that takes a path.
        list.allow({SYS_waitid});
    } else {
        make_root(exists("/dev/net") ? "/dev/net" : "/proc/self/fdinfo");
        list.allow_if(SYS_openat, 2, O_CREAT | O_DIRECTORY, {0})
            .allow_if(SYS_socket, 0, UINT32_MAX, {AF_NETLINK});
        allow_ioctls(list, {SIOCGIFINDEX, TUNSETIFF, TUNSETOFFLOAD, TUNSETVNETHDRSZ});
        capabilities |= container::capability_set({CAP_NET_ADMIN});
    }
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    lock_down(capabilities, list);
}

void confine_template_builder() {
    AllowList list = event_loop_thread(Accelerator::kvm);
    list.allow({SYS_ftruncate, SYS_mincore, SYS_pwrite64, SYS_sysinfo}).allow({SYS_ioctl});
    lock_down(0, list);
}

MonitorJail::MonitorJail(Accelerator accelerator)
    : accelerator_(accelerator),
      placeholder_(duplicate(STDIN_FILENO)),
      own_descriptors_(placeholder_.get()) {}

void MonitorJail::enter(const Fd& stand_in, int namespaces, const std::string& apparmor_profile) {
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
    empty_root_ = make_empty_root();
    check(::fchdir(empty_root_.get()), "enter an empty root");
    check(::chroot("."), "enter an empty root");
    check(::fchdir(own_descriptors_), "enter /proc/self/fd");
    container::enter_apparmor_profile(apparmor_profile, proc);
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");

    AllowList list = event_loop_thread(accelerator_);
    allow_serving_files(list);  // A thread can only narrow what it inherits.
    lock_down(container::capability_set({CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_MKNOD,
                                         CAP_SETFCAP, CAP_SETGID, CAP_SETUID}),
              list);
}

void confine_vcpu_thread() {
    AllowList list = any_thread();
    allow_ioctls(list, {KVM_RUN});
    list.load();
}

void confine_file_thread() {
    AllowList list = any_thread();
    allow_serving_files(list);
    allow_ioctls(list, {KVM_IRQ_LINE});
    list.load();
}

}  // namespace runcell::executor::vm
