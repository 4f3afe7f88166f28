#include "container/scheduling.h"

#include <linux/sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"

namespace runcell::container {
namespace {

// The kernel's sched_attr, whose header cannot be included beside the C library's.
struct SchedulerAttributes {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
    std::uint32_t least_utilization, most_utilization;
};

void set_rlimit(const oci::Rlimit& rlimit, const struct rlimit& value) {
    check(::setrlimit(rlimit.resource, &value), "process.rlimits: set", rlimit.name);
}

// The kernel's form for a sorted list of processors or nodes.
std::vector<std::uint64_t> bit_mask(const std::vector<unsigned>& numbers) {
    std::vector<std::uint64_t> mask(numbers.empty() ? 0 : numbers.back() / 64 + 1);
    for (const unsigned number : numbers) mask.at(number / 64) |= std::uint64_t{1} << number % 64;
    return mask;
}

}  // namespace

void claim_privileged_limits(const oci::Process& process) {
    if (process.oom_score_adj) {
        within("process.oomScoreAdj",
               [&] { write_setting("/proc/self/oom_score_adj", std::to_string(*process.oom_score_adj)); });
    }
    for (const oci::Rlimit& wanted : process.rlimits) {
        rlimit current{};
        check(::getrlimit(wanted.resource, &current), "read", wanted.name);
        if (wanted.limit.rlim_max > current.rlim_max)
            set_rlimit(wanted, {current.rlim_cur, wanted.limit.rlim_max});
    }
}

void apply_rlimits(const oci::Process& process) {
    for (const oci::Rlimit& wanted : process.rlimits) set_rlimit(wanted, wanted.limit);
}

void apply_priorities(const oci::Process& process) {
    if (const auto& wanted = process.scheduler) {
        SchedulerAttributes attributes{sizeof attributes, wanted->policy,  wanted->flags,    wanted->nice,
                                       wanted->priority,  wanted->runtime, wanted->deadline, wanted->period};
        const long result = ::syscall(SYS_sched_setattr, 0, &attributes, 0);
        if (result < 0 && errno == EPERM && wanted->policy == SCHED_DEADLINE) {
            fail(
                "process.scheduler: a deadline process scheduler can't be used together with AllowedCPUs "
                "(linux.resources.cpu.cpus), or without privilege");
        }
        check(result, "process.scheduler: set it");
    }
    if (const auto& wanted = process.io_priority) {
        constexpr int class_shift = 13, who_process = 1;  // From <linux/ioprio.h>, which is not always C++.
        const int value = wanted->scheduling_class << class_shift | wanted->level;
        check(::syscall(SYS_ioprio_set, who_process, 0, value), "process.ioPriority: set it");
    }
}

void set_affinity(const std::vector<unsigned>& cpus) {
    if (cpus.empty()) return;
    const std::vector<std::uint64_t> mask = bit_mask(cpus);
    check(::syscall(SYS_sched_setaffinity, 0, mask.size() * 8, mask.data()),
          "process.execCPUAffinity: set it");
}

void reset_affinity() {
    const std::vector<std::uint64_t> all(8192 / 64, UINT64_MAX);
    // A deadline task, or a sandbox around the runtime, may refuse. The inherited set is then still valid.
    ::syscall(SYS_sched_setaffinity, 0, all.size() * 8, all.data());
}

void set_memory_policy(const oci::MemoryPolicy& policy) {
    const std::vector<std::uint64_t> mask = bit_mask(policy.nodes);
    // The kernel reads one bit fewer than it is told of.
    check(::syscall(SYS_set_mempolicy, policy.mode, mask.data(), mask.size() * 64 + 1),
          "linux.memoryPolicy: set it");
}

}  // namespace runcell::container
