#include "test/bench/counters.h"

#include <linux/perf_event.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace runcell::bench {
namespace {

std::int64_t number_after(const std::string& file, const std::string& label) {
    const std::string text = read_file(file);
    return std::stoll(text.substr(text.find(label) + label.size()));
}

int processors() {
    return static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN));
}

}  // namespace

std::int64_t page_faults() {
    return number_after("/proc/vmstat", "\npgfault ");
}

std::int64_t free_kib() {
    return number_after("/proc/meminfo", "\nMemFree:");
}

std::chrono::nanoseconds busy_time() {
    const std::vector<std::string> seconds = split(read_file("/proc/uptime"), ' ');
    const double busy = std::stod(seconds.at(0)) * processors() - std::stod(seconds.at(1));
    return std::chrono::nanoseconds(static_cast<std::int64_t>(busy * 1e9));
}

KvmEvents::KvmEvents(const std::string& tracepoint) {
    const std::string tracing = "/sys/kernel/tracing";
    if (!exists(tracing + "/events"))
        check(::mount("tracefs", tracing.c_str(), "tracefs", 0, nullptr), "mount", tracing);
    perf_event_attr event{.type = PERF_TYPE_TRACEPOINT, .size = sizeof event};
    event.config = number_after(format("{}/events/kvm/{}/id", tracing, tracepoint), "");
    for (int cpu = 0; cpu < processors(); ++cpu) {
        const long counter = ::syscall(SYS_perf_event_open, &event, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
        counters_.emplace_back(static_cast<int>(check(counter, "count", tracepoint)));
    }
}

std::int64_t KvmEvents::count() const {
    std::int64_t total = 0;
    for (const Fd& counter : counters_) {
        std::int64_t value = 0;
        read_some(counter.get(), {reinterpret_cast<char*>(&value), sizeof value});
        total += value;
    }
    return total;
}

}  // namespace runcell::bench
