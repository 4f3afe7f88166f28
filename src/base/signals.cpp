#include "base/signals.h"

#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/error.h"
#include "base/text.h"

// The kernel is called directly, because the C library keeps two signals from its callers.
namespace runcell {
namespace {

constexpr int last_signal = 64;
constexpr std::uint64_t all = ~std::uint64_t{0};

void set_mask(std::uint64_t mask) {
    check(::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask), "mask signals");
}

}  // namespace

void block_all_signals() {
    set_mask(all);
}

Fd catch_all_signals() {
    block_all_signals();
    return Fd(static_cast<int>(
        check(::syscall(SYS_signalfd4, -1, &all, sizeof all, SFD_CLOEXEC), "catch signals")));
}

int next_signal(const Fd& signals) {
    signalfd_siginfo info{};
    read_some(signals.get(), {reinterpret_cast<char*>(&info), sizeof info});
    return static_cast<int>(info.ssi_signo);
}

void reset_signals() {
    const std::uint64_t default_action[4] = {};
    for (int number = 1; number <= last_signal; ++number) {
        ::syscall(SYS_rt_sigaction, number, default_action, nullptr, sizeof(std::uint64_t));
    }
    set_mask(0);
}

int parse_signal(std::string_view name) {
    const std::string_view bare = equal_ignoring_case(name.substr(0, 3), "SIG") ? name.substr(3) : name;
    for (int number = 0; number <= last_signal; ++number) {
        const char* known = ::sigabbrev_np(number);
        std::vector<std::string> names = {std::to_string(number)};
        if (known != nullptr) names.emplace_back(known);
        if (number == SIGIO) names.emplace_back("IO");
        if (number >= SIGRTMIN) {
            names.push_back(number == SIGRTMIN ? "RTMIN" : format("RTMIN+{}", number - SIGRTMIN));
            names.push_back(number == SIGRTMAX ? "RTMAX" : format("RTMAX-{}", SIGRTMAX - number));
        }
        for (const std::string& candidate : names) {
            if (equal_ignoring_case(bare, candidate)) return number;
        }
    }
    fail("unknown signal \"{}\"", name);
}

}  // namespace runcell
