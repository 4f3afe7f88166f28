#include "container/cgroup/settings.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"

namespace runcell::cgroup {
namespace {

// A limit on something that the machine does not have holds by itself.
bool limits_nothing(std::string_view file) {
    if (file.starts_with("hugetlb.")) return !exists("/sys/kernel/mm/hugepages");
    if (!file.starts_with("memory.swap.") && !file.starts_with("memory.memsw.")) return false;
    struct sysinfo machine {};
    return ::sysinfo(&machine) == 0 && machine.totalswap == 0;
}

void report_missing(const Setting& setting, const Folders& folders) {
    if (setting.if_missing == IfMissing::skip || limits_nothing(setting.file)) return;
    const std::string reason =
        folders.all.empty()
            ? "the container has no cgroup, since this user may not make one"
            : format("the cgroup has no {}: the kernel lacks it, or its controller is not delegated",
                     setting.file);
    if (setting.if_missing == IfMissing::refuse) refuse(setting.field, reason);
    warn_of_no_effect(setting.field, reason);
}

// Most files hold one value. The rest hold a line for each device, and none for a device without a limit.
std::string earlier_value(const Setting& setting, const std::string& contents) {
    const std::vector<std::string> lines = split(contents, '\n');
    if (setting.file == "memory.oom_control")
        return std::to_string(keyed_number(contents, "oom_kill_disable"));
    const std::size_t space = setting.value.find(' ');
    if (space == std::string::npos || setting.file == "cpu.max") return lines.empty() ? "" : lines.front();
    const std::string device = setting.value.substr(0, space + 1);
    for (const std::string& line : lines) {
        if (line.starts_with(device)) return line;
    }
    if (setting.file == "io.max") return device + "rbps=max wbps=max riops=max wiops=max";
    return device + (setting.file.starts_with("blkio.") && setting.file != "blkio.bfq.weight_device"
                         ? "0"
                         : "default");
}

}  // namespace

Settings inverse_of(const Settings& settings, const ReadFile& current) {
    Settings inverse;
    for (auto setting = settings.rbegin(); setting != settings.rend(); ++setting) {
        try {
            if (const std::optional<std::string> contents = current(setting->file))
                inverse.push_back({setting->field, setting->file, earlier_value(*setting, *contents)});
        } catch (const SystemError&) {
            // A file that cannot be read, such as memory.reclaim, holds no limit.
        }
    }
    return inverse;
}

void apply(const Settings& settings, const Folders& folders) {
    std::string path;
    Fd file;  // Stays open for a run of writes to one file.
    for (const Setting& setting : settings) {
        const std::string* folder = folders.holding(setting.file);
        try {
            if (folder != nullptr && path != join_path(*folder, setting.file)) {
                path = join_path(*folder, setting.file);
                file = open_if_exists(path, O_WRONLY);
            }
            if (folder == nullptr || !file) {
                report_missing(setting, folders);
                continue;
            }
            // An empty write would not reach the controller.
            const std::string line = setting.value + '\n';
            if (uninterrupted([&] { return ::write(file.get(), line.data(), line.size()); }) >= 0) continue;
            const int code = errno;
            throw SystemError(code, format("write \"{}\" to", setting.value), path);
        } catch (const SystemError& error) {
            refuse(setting.field, error.what());
        }
    }
}

void refuse(std::string_view field, std::string_view reason) {
    fail("linux.resources.{}: {}", field, reason);
}

void warn_of_no_effect(std::string_view field, std::string_view reason) {
    log::warning(format("linux.resources.{} has no effect: {}", field, reason));
}

std::optional<std::uint64_t> current_number(const ReadFile& current, std::string_view file) {
    return parse_limit(current(file).value_or(""));
}

Setting limit_setting(std::string field, std::string file, std::int64_t limit, const char* unlimited) {
    if (limit < 0) return {std::move(field), std::move(file), unlimited, IfMissing::skip};
    return {std::move(field), std::move(file), std::to_string(limit)};
}

void check_memory(const oci::Memory& memory, const ReadFile& current, std::string_view usage_file) {
    const std::int64_t limit = memory.limit.value_or(-1);
    const std::int64_t swap = memory.swap.value_or(-1);
    if (swap > 0 && swap < limit) {
        refuse("memory.swap", "it counts memory and swap together, so it cannot be below memory.limit");
    }
    if (memory.check_before_update && limit > 0) {
        const std::uint64_t usage = current_number(current, usage_file).value_or(0);
        if (usage > static_cast<std::uint64_t>(limit)) {
            refuse("memory.limit", format("{} bytes is less than the {} in use", limit, usage));
        }
    }
    if (memory.kernel > 0) warn_of_no_effect("memory.kernel", "memory.limit covers kernel memory");
    if (memory.use_hierarchy == false)
        warn_of_no_effect("memory.useHierarchy", "accounting is always hierarchical");
}

void add_cpu(Settings& settings, const oci::Cpu& cpu, const Settings& weight_and_quota,
             const std::string& burst_file, const ReadFile& current) {
    // An idle group takes no weight, and the burst may at no moment exceed the quota.
    Settings last;
    if (cpu.idle) {
        const bool idle = *cpu.idle != 0;
        (idle ? last : settings)
            .push_back({"cpu.idle", "cpu.idle", std::to_string(*cpu.idle),
                        idle ? IfMissing::refuse : IfMissing::skip});
    }
    if (cpu.burst) {
        const bool grows = *cpu.burst > current_number(current, burst_file).value_or(0);
        (grows ? last : settings)
            .push_back({"cpu.burst", burst_file, std::to_string(*cpu.burst),
                        grows ? IfMissing::refuse : IfMissing::skip});
    }
    settings.insert(settings.end(), weight_and_quota.begin(), weight_and_quota.end());
    settings.insert(settings.end(), last.begin(), last.end());
    if (!cpu.cpus.empty()) settings.push_back({"cpu.cpus", "cpuset.cpus", cpu.cpus});
    if (!cpu.mems.empty()) settings.push_back({"cpu.mems", "cpuset.mems", cpu.mems});
}

void add_pids_and_rdma(Settings& settings, const oci::Resources& resources) {
    if (resources.pids_limit)
        settings.push_back(limit_setting("pids.limit", "pids.max", *resources.pids_limit, "max"));
    for (const oci::RdmaLimit& limit : resources.rdma) {
        std::string value = limit.device;
        if (limit.handles) value += format(" hca_handle={}", *limit.handles);
        if (limit.objects) value += format(" hca_object={}", *limit.objects);
        if (value != limit.device) settings.push_back({"rdma." + limit.device, "rdma.max", value});
    }
}

void add_hugepages(Settings& settings, const oci::Resources& resources, std::string_view file_suffix) {
    for (const auto& [size, limit] : resources.hugepage_limits) {
        const std::string bytes = std::to_string(limit);
        settings.push_back({"hugepageLimits", format("hugetlb.{}.{}", size, file_suffix), bytes});
        // With reservations limited too, mmap fails instead of a later page fault.
        settings.push_back(
            {"hugepageLimits", format("hugetlb.{}.rsvd.{}", size, file_suffix), bytes, IfMissing::skip});
    }
}

}  // namespace runcell::cgroup
