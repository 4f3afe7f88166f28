#include "executor/vm/allow_list.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/process.h"
#include "container/identity.h"

namespace runcell::executor::vm {
namespace {

constexpr int killed = 128 + SIGSYS;

// The errno of one call made under the list, or `killed`.
int outcome(AllowList list, long call, long argument = -1) {
    list.allow({SYS_exit_group});
    const Process child = spawn({}, Channel(), [&] {
        const rlimit no_core{};
        ::setrlimit(RLIMIT_CORE, &no_core);
        container::forbid_new_privileges();
        list.load();
        return ::syscall(call, argument) < 0 ? errno : 0;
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

}  // namespace
}  // namespace runcell::executor::vm
