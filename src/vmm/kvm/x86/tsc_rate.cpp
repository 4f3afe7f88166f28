#include "vmm/kvm/x86/tsc_rate.h"

#include <ctime>

#include "base/error.h"

namespace runcell::vmm::kvm::x86 {
namespace {

struct Reading {
    std::uint64_t ticks = 0;
    std::uint64_t nanoseconds = 0;
};

std::uint64_t read_tsc() {
    __builtin_ia32_lfence();
    return __builtin_ia32_rdtsc();
}

// The quickest of several tries is one that nothing interrupted.
Reading read_both_clocks() {
    Reading best;
    std::uint64_t quickest = UINT64_MAX;
    for (int attempt = 0; attempt < 32; ++attempt) {
        timespec now{};
        const std::uint64_t before = read_tsc();
        ::clock_gettime(CLOCK_MONOTONIC, &now);
        const std::uint64_t duration = read_tsc() - before;
        if (duration >= quickest) continue;
        quickest = duration;
        best = {before + duration / 2, static_cast<std::uint64_t>(now.tv_sec * 1'000'000'000 + now.tv_nsec)};
    }
    return best;
}

}  // namespace

std::uint64_t measure_tsc_khz() {
    const Reading first = read_both_clocks();
    timespec pause{.tv_nsec = 5'000'000};
    uninterrupted([&] { return ::nanosleep(&pause, &pause); });
    const Reading last = read_both_clocks();
    return static_cast<std::uint64_t>(static_cast<double>(last.ticks - first.ticks) * 1e6 /
                                      static_cast<double>(last.nanoseconds - first.nanoseconds));
}

}  // namespace runcell::vmm::kvm::x86
