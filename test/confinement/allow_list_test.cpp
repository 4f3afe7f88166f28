#include "sandbox/allow_list.h"

#include <gmock/gmock.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "base/process.h"
#include "container/identity.h"
#include "sandbox/allowed_calls.h"

namespace runcell::sandbox {
namespace {

constexpr int killed = 128 + SIGSYS;

// The errno of one call made under the list, or `killed`.
int outcome(AllowList list, long call, long argument = -1, long second = 0, long third = 0) {
    list.allow({SYS_exit_group});
    const Process child = spawn({}, Channel(), [&] {
        const rlimit no_core{};
        ::setrlimit(RLIMIT_CORE, &no_core);
        container::forbid_new_privileges();
        list.load();
        // A sanitizer makes calls of its own on any other way out.
        return static_cast<int>(
            ::syscall(SYS_exit_group, ::syscall(call, argument, second, third, 0, 0, 0) < 0 ? errno : 0));
    });
    return child.reap();
}

TEST(AllowList, AllowsExactlyWhatALongListNames) {
    // Numbers that no kernel has, so that trying each one is harmless.
    constexpr long first = 2000, count = 90;
    AllowList list;
    for (long call = first; call < first + count; call += 3) list.allow({call});
    for (long call = first - 1; call <= first + count; ++call) {
        const bool listed = call < first + count && (call - first) % 3 == 0;
        EXPECT_EQ(outcome(list, call), listed ? ENOSYS : killed) << call;
    }
}

TEST(AllowList, ChecksAnArgumentUnderItsMask) {
    AllowList list;
    list.allow_if(SYS_close, 0, 0xff0f, {0x7001}).allow_if(SYS_close, 0, 0xff0f, {0x7002});
    EXPECT_EQ(outcome(list, SYS_close, 0x7001), EBADF);
    EXPECT_EQ(outcome(list, SYS_close, 0x70f2), EBADF);
    EXPECT_EQ(outcome(list, SYS_close, 0x7003), killed);
}

TEST(AllowList, KillsForTheX32FormOfAListedCall) {
    EXPECT_EQ(outcome(AllowList().allow({SYS_getpid}), SYS_getpid), 0);
    EXPECT_EQ(outcome(AllowList().allow({SYS_getpid}), SYS_getpid | 0x40000000), killed);
}

// By their rows in docs/security.md.
std::vector<Named<AllowList>> every_list() {
    return {{"vCPU thread", allowed_calls::vcpu_thread()},
            {"File thread", allowed_calls::file_thread()},
            {"Main thread, on `kvm`", allowed_calls::monitor(/*uses_kvm=*/true)},
            {"Main thread, on `software`", allowed_calls::monitor(/*uses_kvm=*/false)},
            {"Stand-in", allowed_calls::stand_in()},
            {"Template builder", allowed_calls::template_builder()},
            {"Pager", allowed_calls::pager()},
            {"Network relay", allowed_calls::network_relay()},
            {"Router", allowed_calls::router()},
            {"Likeness", allowed_calls::likeness()},
            {"Broker", allowed_calls::broker()},
            {"Proxy", allowed_calls::secret_proxy()},
            {"Socket relay", allowed_calls::socket_relay()}};
}

// The arguments are such that none of these would do anything if it got through.
TEST(AllowedCalls, NoThreadCanRunAProgramOrReachAnotherProcessOrDriver) {
    for (const auto& [name, list] : every_list()) {
        SCOPED_TRACE(name);
        EXPECT_EQ(outcome(list, SYS_write), EBADF);
        for (const long call :
             {SYS_bpf, SYS_chroot, SYS_execve, SYS_execveat, SYS_io_uring_setup, SYS_keyctl, SYS_mount,
              SYS_open_by_handle_at, SYS_perf_event_open, SYS_pidfd_open, SYS_prctl, SYS_process_vm_readv,
              SYS_ptrace, SYS_setns, SYS_unshare, SYS_userfaultfd})
            EXPECT_EQ(outcome(list, call), killed) << call;
        EXPECT_EQ(outcome(list, SYS_kill, INT_MAX), killed);
        EXPECT_EQ(outcome(list, SYS_tgkill, INT_MAX, INT_MAX), killed);
        EXPECT_EQ(outcome(list, SYS_clone, CLONE_SIGHAND), killed);
        EXPECT_EQ(outcome(list, SYS_socket, AF_PACKET, -1), killed);
        EXPECT_EQ(outcome(list, SYS_ioctl, -1, TIOCSTI), killed);
        EXPECT_EQ(outcome(list, SYS_mmap, 0, 0, PROT_EXEC), killed);
        EXPECT_EQ(outcome(list, SYS_mprotect, 0, 0, PROT_EXEC), killed);
    }
}

TEST(AllowedCalls, AreAsManyAsTheManualSays) {
    const std::string manual = read_file("docs/security.md");
    for (const auto& [name, list] : every_list()) {
        const std::string row = format("| {} | {} |", name, list.size());
        EXPECT_TRUE(manual.find(row) != std::string::npos) << row;
    }
}

}  // namespace
}  // namespace runcell::sandbox
