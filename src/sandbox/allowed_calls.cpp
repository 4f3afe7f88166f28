#include "sandbox/allowed_calls.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fs/system_calls.h"

namespace runcell::sandbox::allowed_calls {
namespace {

using fs::epoll_wait_call;
using fs::poll_call;

#ifdef __aarch64__
constexpr std::initializer_list<unsigned long> saving_requests = {KVM_GET_DEVICE_ATTR, KVM_GET_MP_STATE,
                                                                  KVM_GET_ONE_REG, KVM_GET_REG_LIST};
constexpr std::initializer_list<unsigned long> growing_requests = {KVM_SET_USER_MEMORY_REGION};
#else
constexpr std::initializer_list<unsigned long> saving_requests = {
    KVM_CHECK_EXTENSION, KVM_GET_CLOCK,       KVM_GET_CPUID2, KVM_GET_DEBUGREGS, KVM_GET_IRQCHIP,
    KVM_GET_LAPIC,       KVM_GET_MP_STATE,    KVM_GET_MSRS,   KVM_GET_REGS,      KVM_GET_SREGS,
    KVM_GET_TSC_KHZ,     KVM_GET_VCPU_EVENTS, KVM_GET_XCRS,   KVM_GET_XSAVE,     KVM_GET_XSAVE2};
constexpr std::initializer_list<unsigned long> growing_requests = {
    KVM_CREATE_VCPU, KVM_SET_CPUID2, KVM_SET_LAPIC, KVM_SET_MSRS, KVM_SET_USER_MEMORY_REGION, KVM_SET_XCRS};
#endif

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
    list.allow(fs::system_calls).allow({SYS_close, poll_call, SYS_read, SYS_seccomp});
    allow_ioctls(list, {FIONREAD});
}

AllowList event_loop_thread(bool uses_kvm) {
    AllowList list = any_thread();
    allow_starting_threads(list);
    list.allow({SYS_accept4, SYS_close, SYS_epoll_ctl, epoll_wait_call, SYS_eventfd2, SYS_fcntl, poll_call,
                SYS_read, SYS_readv, SYS_recvmsg, SYS_seccomp, SYS_sendmsg, SYS_shutdown, SYS_writev});
    if (!uses_kvm) return list.allow({SYS_dup3, SYS_fstat, SYS_newfstatat, SYS_waitid});
    allow_ioctls(list, {KVM_IRQ_LINE, KVM_RUN});
    // The rest is for saving the machine.
    allow_ioctls(list, saving_requests);
    const auto self = static_cast<std::uint32_t>(::getpid());
    return list.allow({SYS_getpid, SYS_mincore, SYS_sysinfo}).allow_if(SYS_tgkill, 0, UINT32_MAX, {self});
}

AllowList helper_process() {
    return any_thread().allow({SYS_close, SYS_connect, SYS_epoll_ctl, epoll_wait_call, poll_call, SYS_read,
                               SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto});
}

}  // namespace

AllowList monitor(bool uses_kvm) {
    AllowList list = event_loop_thread(uses_kvm);
    allow_serving_files(list);
    if (uses_kvm) allow_ioctls(list, growing_requests);
    return list.allow({SYS_timerfd_settime});
}

AllowList vcpu_thread() {
    AllowList list = any_thread();
    allow_ioctls(list, {KVM_RUN});
    return list;
}

AllowList file_thread() {
    AllowList list = any_thread();
    allow_serving_files(list);
    allow_ioctls(list, {KVM_IRQ_LINE});
    return list;
}

AllowList stand_in() {
    AllowList list = any_thread();
    allow_starting_threads(list);
    allow_ioctls(list, {TCGETS, _IOR('T', 0x2A, int) /* TCGETS2 */, TIOCGWINSZ});
    return list.allow({SYS_accept4, SYS_close, SYS_flock, poll_call, SYS_pwrite64, SYS_read, SYS_recvmsg,
                       SYS_sendmsg, SYS_sendto, SYS_shutdown, SYS_timerfd_settime});
}

AllowList template_builder() {
    return event_loop_thread(/*uses_kvm=*/true).allow({SYS_epoll_create1, SYS_ftruncate, SYS_pwrite64});
}

AllowList likeness() {
    return any_thread().allow({SYS_close, poll_call, SYS_sendmsg, SYS_sendto});
}

AllowList pager() {
    AllowList list = any_thread();
    allow_ioctls(list, {UFFDIO_COPY, UFFDIO_ZEROPAGE});
    return list.allow({SYS_close, poll_call, SYS_read});
}

AllowList broker() {
    return any_thread()
        .allow({SYS_bind, SYS_capget, SYS_capset, SYS_close, SYS_connect, SYS_fchdir, SYS_fcntl, SYS_listen,
                SYS_openat, SYS_openat2, SYS_recvmsg, SYS_sendmsg, SYS_setgroups, SYS_setresgid,
                SYS_setresuid, SYS_setsockopt, SYS_statx, SYS_umask})
        .allow_if(SYS_socket, 0, UINT32_MAX, {AF_UNIX});
}

AllowList socket_relay() {
    return helper_process()
        .allow({SYS_setgroups, SYS_setresgid, SYS_setresuid, SYS_timerfd_settime})
        .allow_if(SYS_socket, 0, UINT32_MAX, {AF_UNIX});
}

AllowList router() {
    return any_thread()
        .allow({SYS_close, SYS_epoll_ctl, epoll_wait_call, SYS_read, SYS_recvmsg, SYS_sendmsg, SYS_sendto,
                SYS_setfsgid, SYS_setfsuid})
        .allow_if(SYS_socket, 0, UINT32_MAX, {AF_INET, AF_INET6});
}

AllowList network_relay() {
    return helper_process()
        .allow({SYS_accept4, SYS_bind, SYS_getsockname, SYS_getsockopt, SYS_listen, SYS_preadv,
                SYS_setsockopt, SYS_socketpair, SYS_timerfd_settime, SYS_waitid})
        .allow_if(SYS_socket, 0, UINT32_MAX, {AF_INET, AF_INET6});
}

AllowList secret_proxy() {
    AllowList list = helper_process();
    allow_starting_threads(list);
    return list.allow({SYS_fcntl, SYS_getpid, SYS_getrandom, SYS_getsockopt, SYS_setsockopt, SYS_shutdown})
        .allow_if(SYS_socket, 0, UINT32_MAX, {AF_INET, AF_INET6});
}

}  // namespace runcell::sandbox::allowed_calls
