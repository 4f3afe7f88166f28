// Comparing clones cannot show that the reseed is there: on a slow host, the kernel's own periodic one parts
// them first. So the calls are checked, under a filter that keeps them from this machine's kernel.
#include <gtest/gtest.h>
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <csignal>
#include <cstring>

#include "base/process.h"
#include "container/identity.h"
#include "container/seccomp_filter.h"
#include "guest/system.h"

namespace runcell::guest {
namespace {

struct Call {
    std::uint64_t number = 0, request = 0;
    protocol::Seed entropy{};
};

struct {
    std::array<Call, 8> calls;
    std::size_t count = 0;
} seen;

void record_call(int, siginfo_t* info, void* context) {
    mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#ifdef __aarch64__
    auto &result = machine.regs[0], &second = machine.regs[1], &third = machine.regs[2];
#else
    auto &result = machine.gregs[REG_RAX], &second = machine.gregs[REG_RSI], &third = machine.gregs[REG_RDX];
#endif
    Call& call = seen.calls[seen.count++ % seen.calls.size()];
    call = {static_cast<std::uint64_t>(info->si_syscall), static_cast<std::uint64_t>(second)};
    if (call.request == RNDADDENTROPY) {
        const auto* pool = reinterpret_cast<const char*>(third);
        std::memcpy(call.entropy.data(), pool + offsetof(rand_pool_info, buf), call.entropy.size());
    }
    result = 0;
}

std::vector<Call> calls_of_refresh(const protocol::Seed& seed) {
    Child child = spawn({}, [&](Channel& parent) {
        struct sigaction action {};
        action.sa_sigaction = record_call;
        action.sa_flags = SA_SIGINFO;
        check(::sigaction(SIGSYS, &action, nullptr), "handle SIGSYS");
        container::forbid_new_privileges();
        container::compile_seccomp(
            {.default_action = SCMP_ACT_ALLOW, .rules = {{{"ioctl", "clock_settime"}, SCMP_ACT_TRAP}}})
            .load();
        refresh(seed, 1);
        parent.send(std::vector(seen.calls.begin(), seen.calls.begin() + seen.count));
        return 0;
    });
    child.process.reap();
    return child.channel.receive<std::vector<Call>>();
}

TEST(Refresh, MixesInTheSeedThenForcesAReseedThenSetsTheClock) {
    const protocol::Seed seed{1, 2, 3};
    const std::vector<Call> calls = calls_of_refresh(seed);
    ASSERT_EQ(calls.size(), 3);
    EXPECT_EQ(calls[0].request, RNDADDENTROPY);
    EXPECT_EQ(calls[0].entropy, seed);
    EXPECT_EQ(calls[1].request, RNDRESEEDCRNG);
    EXPECT_EQ(calls[2].number, SYS_clock_settime);
}

TEST(Refresh, RefusesToGoOnWithoutASeed) {
    EXPECT_THROW(calls_of_refresh({}), std::runtime_error);
}

}  // namespace
}  // namespace runcell::guest
