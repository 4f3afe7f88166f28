#include "container/cgroup/stats.h"

#include <unistd.h>

#include "base/file.h"
#include "base/format.h"

namespace runcell::cgroup {
namespace {

using Words = std::vector<std::string>;

std::vector<Words> read_table(const Folders& folders, std::string_view file) {
    std::vector<Words> rows;
    for (const std::string& line : split(folders.read(file).value_or(""), '\n')) {
        if (Words row = split(line, ' '); !row.empty()) rows.push_back(std::move(row));
    }
    return rows;
}

std::uint64_t to_number(std::string_view text) {
    return parse_limit(text).value_or(0);
}

std::uint64_t read_keyed(const Folders& folders, std::string_view file, std::string_view key) {
    return keyed_number(folders.read(file).value_or(""), key);
}

void copy_number(Json& target, std::string_view key, const Folders& folders, std::string_view file) {
    if (const auto number = folders.read_number(file)) target[key] = *number;
}

// "some avg10=0.00 avg60=0.00 avg300=0.00 total=0"
void add_pressure(Json& target, const Folders& folders, std::string_view file) {
    for (const Words& row : read_table(folders, file)) {
        for (const std::string& word : row) {
            const Words pair = split(word, '=');
            if (pair.size() == 2) target["psi"][row[0]][pair[0]] = Json::number(pair[1]);
        }
    }
}

Json cpu_usage_v1(const Folders& folders) {
    const std::string ticks = folders.read("cpuacct.stat").value_or("");
    const std::uint64_t tick = 1'000'000'000 / ::sysconf(_SC_CLK_TCK);
    Json usage = Json::object({{"total", folders.read_number("cpuacct.usage").value_or(0)},
                               {"kernel", keyed_number(ticks, "system") * tick},
                               {"user", keyed_number(ticks, "user") * tick}});
    for (const auto& [key, suffix] :
         {std::pair{"percpu", ""}, {"percpu_kernel", "_sys"}, {"percpu_user", "_user"}}) {
        for (const Words& row : read_table(folders, format("cpuacct.usage_percpu{}", suffix))) {
            for (const std::string& word : row) usage[key].push_back(to_number(word));
        }
    }
    return usage;
}

Json cpu_stats(const Folders& folders) {
    const std::string stat = folders.read("cpu.stat").value_or("");
    const auto nanoseconds = [&](std::string_view key) { return keyed_number(stat, key) * 1000; };
    Json cpu;
    cpu["throttling"]["periods"] = keyed_number(stat, "nr_periods");
    cpu["throttling"]["throttledPeriods"] = keyed_number(stat, "nr_throttled");
    if (folders.pure_v2()) {
        cpu["throttling"]["throttledTime"] = nanoseconds("throttled_usec");
        cpu["usage"]["total"] = nanoseconds("usage_usec");
        cpu["usage"]["kernel"] = nanoseconds("system_usec");
        cpu["usage"]["user"] = nanoseconds("user_usec");
    } else {
        cpu["throttling"]["throttledTime"] = keyed_number(stat, "throttled_time");
        cpu["usage"] = cpu_usage_v1(folders);
    }
    add_pressure(cpu, folders, "cpu.pressure");
    return cpu;
}

Json cpuset_stats(const Folders& folders) {
    Json cpuset = Json::object();
    for (const char* key : {"cpus", "mems"}) {
        const auto list = folders.read(format("cpuset.{}{}", key, folders.pure_v2() ? ".effective" : ""));
        if (list) cpuset[key] = oci::parse_cpu_list(*list);
    }
    if (folders.pure_v2()) return cpuset;
    for (const char* key :
         {"cpu_exclusive", "mem_hardwall", "mem_exclusive", "memory_migrate", "memory_spread_page",
          "memory_spread_slab", "memory_pressure", "sched_load_balance", "sched_relax_domain_level"}) {
        if (const auto text = folders.read(format("cpuset.{}", key))) cpuset[key] = Json::number(*text);
    }
    return cpuset;
}

// One of the kernel's page counters, whose files start with `prefix`.
Json counter_stats(const Folders& folders, const std::string& prefix) {
    const bool v2 = folders.pure_v2();
    Json counter = Json::object({{"limit", 0}});
    copy_number(counter, "limit", folders, prefix + (v2 ? ".max" : ".limit_in_bytes"));
    copy_number(counter, "usage", folders, prefix + (v2 ? ".current" : ".usage_in_bytes"));
    copy_number(counter, "max", folders, prefix + (v2 ? ".peak" : ".max_usage_in_bytes"));
    counter["failcnt"] = v2 ? read_keyed(folders, prefix + ".events", "max")
                            : folders.read_number(prefix + ".failcnt").value_or(0);
    return counter;
}

// Memory and swap together, as v1 counts them.
Json swap_stats_v2(const Folders& folders) {
    const auto sum = [&](const char* memory_file, const char* swap_file) {
        const std::uint64_t memory = folders.read_number(memory_file).value_or(0);
        const std::uint64_t swap = folders.read_number(swap_file).value_or(0);
        return swap > UINT64_MAX - memory ? UINT64_MAX : memory + swap;
    };
    return Json::object({{"limit", sum("memory.max", "memory.swap.max")},
                         {"usage", sum("memory.current", "memory.swap.current")},
                         {"failcnt", read_keyed(folders, "memory.swap.events", "max")}});
}

Json memory_stats(const Folders& folders) {
    const bool v2 = folders.pure_v2();
    Json memory =
        Json::object({{"usage", counter_stats(folders, "memory")},
                      {"swap", v2 ? swap_stats_v2(folders) : counter_stats(folders, "memory.memsw")},
                      {"kernel", counter_stats(folders, "memory.kmem")},
                      {"kernelTCP", counter_stats(folders, "memory.kmem.tcp")}});
    for (const Words& row : read_table(folders, "memory.stat")) {
        if (row.size() != 2) continue;
        memory["raw"][row[0]] = to_number(row[1]);
        if (row[0] == (v2 ? "file" : "cache")) memory["cache"] = to_number(row[1]);
    }
    add_pressure(memory, folders, "memory.pressure");
    return memory;
}

Json pids_stats(const Folders& folders) {
    Json pids = Json::object();
    copy_number(pids, "current", folders, "pids.current");
    const std::uint64_t limit = folders.read_number("pids.max").value_or(UINT64_MAX);
    if (limit != UINT64_MAX) pids["limit"] = limit;
    return pids;
}

void add_io_entry(Json& io, std::string_view table, std::string_view device, std::string_view operation,
                  std::string_view value) {
    const Words numbers = split(device, ':');
    if (numbers.size() != 2) return;  // The line with the total.
    Json entry = Json::object({{"major", to_number(numbers[0])}, {"minor", to_number(numbers[1])}});
    if (!operation.empty()) entry["op"] = operation;
    entry["value"] = to_number(value);
    io[table].push_back(std::move(entry));
}

// "8:0 Read 4096"
Json io_stats_v1(const Folders& folders) {
    static constexpr std::pair<const char*, const char*> tables[] = {
        {"ioServiceBytesRecursive", "io_service_bytes"},
        {"ioServicedRecursive", "io_serviced"},
        {"ioQueueRecursive", "io_queued"},
        {"ioServiceTimeRecursive", "io_service_time"},
        {"ioWaitTimeRecursive", "io_wait_time"},
        {"ioMergedRecursive", "io_merged"},
        {"ioTimeRecursive", "time"},
        {"sectorsRecursive", "sectors"}};
    Json io = Json::object();
    for (const auto& [table, name] : tables) {
        for (const char* source : {"bfq.", "", "throttle."}) {
            if (io.find(table) != nullptr) break;
            for (const Words& row : read_table(folders, format("blkio.{}{}_recursive", source, name))) {
                add_io_entry(io, table, row[0], row.size() == 3 ? row[1] : "", row.back());
            }
        }
    }
    return io;
}

// "8:0 rbytes=4096 wbytes=0 rios=1 wios=0"
Json io_stats_v2(const Folders& folders) {
    Json io = Json::object();
    for (const Words& row : read_table(folders, "io.stat")) {
        for (const std::string& word : row) {
            const Words pair = split(word, '=');
            if (pair.size() != 2) continue;
            const char* operation = word[0] == 'r' ? "Read" : "Write";
            if (pair[0] == "rbytes" || pair[0] == "wbytes") {
                add_io_entry(io, "ioServiceBytesRecursive", row[0], operation, pair[1]);
            } else if (pair[0] == "rios" || pair[0] == "wios") {
                add_io_entry(io, "ioServicedRecursive", row[0], operation, pair[1]);
            }
        }
    }
    add_pressure(io, folders, "io.pressure");
    return io;
}

Json hugetlb_stats(const Folders& folders) {
    Json sizes = Json::object();
    const std::string* path = folders.holding("hugetlb");
    const Fd folder = path != nullptr ? open_if_exists(*path, O_RDONLY | O_DIRECTORY) : Fd();
    if (!folder) return sizes;
    for (const std::string& file : list_folder(folder)) {
        const Words parts = split(file, '.');
        if (parts.size() == 3 && parts[0] == "hugetlb" && sizes.find(parts[1]) == nullptr) {
            sizes[parts[1]] = counter_stats(folders, "hugetlb." + parts[1]);
        }
    }
    return sizes;
}

}  // namespace

Json read_stats(const Folders& folders) {
    return Json::object({{"cpu", cpu_stats(folders)},
                         {"cpuset", cpuset_stats(folders)},
                         {"memory", memory_stats(folders)},
                         {"pids", pids_stats(folders)},
                         {"blkio", folders.pure_v2() ? io_stats_v2(folders) : io_stats_v1(folders)},
                         {"hugetlb", hugetlb_stats(folders)},
                         {"intel_rdt", Json::object()},
                         {"network_interfaces", Json()}});
}

std::uint64_t count_oom_kills(const Folders& folders) {
    return read_keyed(folders, folders.pure_v2() ? "memory.events" : "memory.oom_control", "oom_kill");
}

}  // namespace runcell::cgroup
