#include <algorithm>

#include "base/format.h"
#include "container/cgroup/settings.h"

namespace runcell::cgroup {
namespace {

void add_memory_and_swap(Settings& settings, const oci::Memory& memory, const ReadFile& current) {
    Settings pair;
    if (memory.limit)
        pair.push_back(limit_setting("memory.limit", "memory.limit_in_bytes", *memory.limit, "-1"));
    if (memory.swap || memory.limit == -1) {
        const std::int64_t swap = memory.swap.value_or(-1);
        pair.push_back(limit_setting("memory.swap", "memory.memsw.limit_in_bytes", swap, "-1"));
        if (swap > 0 && swap == memory.limit) pair.back().if_missing = IfMissing::warn;
        // The limit on both together may at no moment be below the limit on memory.
        if (static_cast<std::uint64_t>(swap) >=
            current_number(current, "memory.limit_in_bytes").value_or(UINT64_MAX)) {
            std::ranges::reverse(pair);
        }
    }
    settings.insert(settings.end(), pair.begin(), pair.end());
}

void add_memory(Settings& settings, const oci::Memory& memory, const ReadFile& current) {
    check_memory(memory, current, "memory.usage_in_bytes");
    add_memory_and_swap(settings, memory, current);
    if (memory.reservation) {
        settings.push_back(
            limit_setting("memory.reservation", "memory.soft_limit_in_bytes", *memory.reservation, "-1"));
    }
    if (memory.kernel_tcp) {
        settings.push_back(
            limit_setting("memory.kernelTCP", "memory.kmem.tcp.limit_in_bytes", *memory.kernel_tcp, "-1"));
    }
    if (memory.swappiness) {
        if (*memory.swappiness > 100) refuse("memory.swappiness", "expected a number from 0 to 100");
        settings.push_back({"memory.swappiness", "memory.swappiness", std::to_string(*memory.swappiness)});
    }
    if (memory.disable_oom_killer) settings.push_back({"memory.disableOOMKiller", "memory.oom_control", "1"});
    if (memory.use_hierarchy == true)
        settings.push_back({"memory.useHierarchy", "memory.use_hierarchy", "1"});
}

struct Bandwidth {
    const char *time_field, *time_file, *period_field, *period_file;
};

// Between the two writes the share of the CPU must not exceed the parent's, so the one that lowers it is
// first.
void add_bandwidth(Settings& settings, const Bandwidth& names, std::optional<std::int64_t> time,
                   std::optional<std::uint64_t> period, const ReadFile& current) {
    Settings pair;
    if (period) pair.push_back({names.period_field, names.period_file, std::to_string(*period)});
    if (time) pair.push_back(limit_setting(names.time_field, names.time_file, *time, "-1"));
    if (time && period && (*time < 0 || period < current_number(current, names.period_file))) {
        std::ranges::reverse(pair);
    }
    settings.insert(settings.end(), pair.begin(), pair.end());
}

Settings shares_and_bandwidth(const oci::Cpu& cpu, const ReadFile& current) {
    Settings settings;
    if (cpu.shares) {
        // The kernel would clamp it without a word.
        if (*cpu.shares < 2 || *cpu.shares > 262144)
            refuse("cpu.shares", "expected a number from 2 to 262144");
        settings.push_back({"cpu.shares", "cpu.shares", std::to_string(*cpu.shares)});
    }
    add_bandwidth(settings, {"cpu.quota", "cpu.cfs_quota_us", "cpu.period", "cpu.cfs_period_us"}, cpu.quota,
                  cpu.period, current);
    add_bandwidth(settings,
                  {"cpu.realtimeRuntime", "cpu.rt_runtime_us", "cpu.realtimePeriod", "cpu.rt_period_us"},
                  cpu.realtime_runtime, cpu.realtime_period, current);
    return settings;
}

void add_block_io(Settings& settings, const oci::BlockIo& io, const ReadFile& current) {
    // Linux 5.0 dropped the CFQ scheduler, which leaves BFQ's files.
    const auto weight_file = [&] {
        return std::string(current("blkio.weight") ? "blkio.weight" : "blkio.bfq.weight");
    };
    if (io.weight) settings.push_back({"blockIO.weight", weight_file(), std::to_string(*io.weight)});
    if (io.leaf_weight)
        settings.push_back({"blockIO.leafWeight", "blkio.leaf_weight", std::to_string(*io.leaf_weight)});
    for (const oci::BlockIo::Weight& device : io.device_weights) {
        const auto add = [&](const std::string& file, unsigned weight) {
            settings.push_back(
                {"blockIO.weightDevice", file, format("{}:{} {}", device.major, device.minor, weight)});
        };
        if (device.weight) add(weight_file() + "_device", *device.weight);
        if (device.leaf_weight) add("blkio.leaf_weight_device", *device.leaf_weight);
    }
    const auto throttle = [&](const char* field, const char* kind,
                              const std::vector<oci::BlockIo::Throttle>& devices) {
        for (const auto& [major, minor, rate] : devices) {
            settings.push_back(
                {field, format("blkio.throttle.{}_device", kind), format("{}:{} {}", major, minor, rate)});
        }
    };
    throttle("blockIO.throttleReadBpsDevice", "read_bps", io.read_bps);
    throttle("blockIO.throttleWriteBpsDevice", "write_bps", io.write_bps);
    throttle("blockIO.throttleReadIOPSDevice", "read_iops", io.read_iops);
    throttle("blockIO.throttleWriteIOPSDevice", "write_iops", io.write_iops);
}

}  // namespace

Settings v1_settings(const oci::Resources& resources, const ReadFile& current) {
    if (!resources.unified.empty())
        refuse("unified", "invalid configuration: it needs cgroup v2, and this host has v1");
    Settings settings;
    add_memory(settings, resources.memory, current);
    add_cpu(settings, resources.cpu, shares_and_bandwidth(resources.cpu, current), "cpu.cfs_burst_us",
            current);
    add_block_io(settings, resources.block_io, current);
    add_hugepages(settings, resources, "limit_in_bytes");
    add_pids_and_rdma(settings, resources);
    if (resources.network_class) {
        settings.push_back({"network.classID", "net_cls.classid", std::to_string(*resources.network_class)});
    }
    for (const auto& [interface, priority] : resources.network_priorities) {
        settings.push_back(
            {"network.priorities", "net_prio.ifpriomap", format("{} {}", interface, priority)});
    }
    return settings;
}

}  // namespace runcell::cgroup
