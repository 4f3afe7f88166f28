#include "container/scheduling.h"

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
        check(::syscall(SYS_sched_setattr, 0, &attributes, 0), "process.scheduler: set it");
    }
    if (const auto& wanted = process.io_priority) {
        constexpr int class_shift = 13, who_process = 1;  // From <linux/ioprio.h>, which is not always C++.
        const int value = wanted->scheduling_class << class_shift | wanted->level;
        check(::syscall(SYS_ioprio_set, who_process, 0, value), "process.ioPriority: set it");
    }
}

void set_affinity(const std::vector<unsigned>& cpus) {
    if (cpus.empty()) return;
    std::vector<std::uint64_t> mask(cpus.back() / 64 + 1);
    for (const unsigned cpu : cpus) mask.at(cpu / 64) |= std::uint64_t{1} << cpu % 64;
    check(::syscall(SYS_sched_setaffinity, 0, mask.size() * 8, mask.data()),
          "process.execCPUAffinity: set it");
}

}  // namespace runcell::container
