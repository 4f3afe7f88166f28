#include "container/cgroup/unit_properties.h"

#include <algorithm>

#include "base/format.h"

// Values are read back from the cgroup: there the kernel has parsed forms such as "1G", and a quota
// stands beside its period even when only one of them has changed.
namespace runcell::cgroup {
namespace {

using Properties = std::vector<Property>;

constexpr std::pair<const char*, const char*> plain_numbers[] = {{"memory.max", "MemoryMax"},
                                                                 {"memory.high", "MemoryHigh"},
                                                                 {"memory.low", "MemoryLow"},
                                                                 {"memory.min", "MemoryMin"},
                                                                 {"memory.swap.max", "MemorySwapMax"},
                                                                 {"memory.limit_in_bytes", "MemoryLimit"},
                                                                 {"cpu.shares", "CPUShares"},
                                                                 {"blkio.weight", "BlockIOWeight"},
                                                                 {"pids.max", "TasksMax"}};

// The file's text, if these limits wrote to it.
std::optional<std::string> changed(const ScopeLimits& limits, std::string_view file) {
    const bool written =
        std::ranges::any_of(limits.settings, [&](const Setting& one) { return one.file == file; });
    return written ? limits.current(file) : std::nullopt;
}

void add_cpu_weight(Properties& properties, const ScopeLimits& limits) {
    if (!changed(limits, "cpu.weight") && !changed(limits, "cpu.idle")) return;
    const std::optional<std::uint64_t> weight = current_number(limits.current, "cpu.weight");
    if (!weight) return;
    if (limits.current("cpu.idle") == "1") {
        properties.push_back({"CPUWeight", std::uint64_t{0}, 252});
    } else {
        properties.push_back({"CPUWeight", *weight});
    }
}

void add_cpu_quota(Properties& properties, const ScopeLimits& limits) {
    std::vector<std::string> words = split(changed(limits, "cpu.max").value_or(""), ' ');
    if (changed(limits, "cpu.cfs_quota_us") || changed(limits, "cpu.cfs_period_us")) {
        words = {limits.current("cpu.cfs_quota_us").value_or(""),
                 limits.current("cpu.cfs_period_us").value_or("")};
    }
    if (words.size() != 2) return;
    const std::optional<std::uint64_t> quota = parse_limit(words[0]);
    const std::optional<std::uint64_t> period = parse_limit(words[1]);
    if (!quota || !period) return;
    // systemd stores whole percents of a CPU, and would round down.
    const std::uint64_t per_second =
        *quota == UINT64_MAX ? UINT64_MAX : (*quota * 100 + *period - 1) / *period * 10'000;
    properties.push_back({"CPUQuotaPerSecUSec", per_second});
    properties.push_back({"CPUQuotaPeriodUSec", *period});
}

void add_cpu_mask(Properties& properties, const ScopeLimits& limits, const char* file, const char* name) {
    const std::optional<std::string> list = changed(limits, file);
    if (!list) return;
    BitMask mask;
    for (const unsigned number : oci::parse_cpu_list(*list)) {
        mask.resize(number / 8 + 1);
        mask.back() |= static_cast<std::uint8_t>(1U << number % 8);
    }
    properties.push_back({name, mask});
}

void add_io_weight(Properties& properties, const ScopeLimits& limits) {
    std::uint64_t weight = keyed_number(changed(limits, "io.weight").value_or(""), "default");
    if (const std::uint64_t bfq = keyed_number(changed(limits, "io.bfq.weight").value_or(""), "default")) {
        // systemd squeezes the weights above its default, 100 to 10000, into BFQ's 100 to 1000.
        weight = bfq <= 100 ? bfq : 100 + (bfq - 100) * 11;
    }
    if (weight != 0) properties.push_back({"IOWeight", weight});
}

std::optional<std::string> device_name(const DeviceRange& range) {
    const char* type = range.type == 'b' ? "block" : "char";
    if (range.major && range.minor) return format("/dev/{}/{}:{}", type, *range.major, *range.minor);
    if (range.major) return format("{}-{}", type, *range.major);
    if (!range.minor) return format("{}-*", type);
    return std::nullopt;
}

void add_devices(Properties& properties, const DevicePolicy& policy) {
    const std::vector<DeviceRange> exceptions = device_exceptions(policy);
    if (policy.allow_by_default && !exceptions.empty()) {
        refuse("devices", "systemd on cgroup v1 keeps only a list of allowed devices, so deny all first");
    }
    StringPairs allowed;
    for (const DeviceRange& range : exceptions) {
        const std::optional<std::string> name = device_name(range);
        if (!name)
            refuse("devices", "systemd on cgroup v1 cannot keep a rule with a minor number and no major");
        allowed.emplace_back(*name, access_letters(range.access));
    }
    properties.push_back({"DevicePolicy", std::string(policy.allow_by_default ? "auto" : "strict")});
    properties.push_back({"DeviceAllow", StringPairs()});  // Empties the list, which otherwise only grows.
    if (!allowed.empty()) properties.push_back({"DeviceAllow", allowed});
}

}  // namespace

Properties unit_properties(const ScopeLimits& limits) {
    Properties properties;
    for (const auto& [file, name] : plain_numbers) {
        if (const auto number = parse_limit(changed(limits, file).value_or("")))
            properties.push_back({name, *number});
    }
    add_cpu_weight(properties, limits);
    add_cpu_quota(properties, limits);
    add_cpu_mask(properties, limits, "cpuset.cpus", "AllowedCPUs");
    add_cpu_mask(properties, limits, "cpuset.mems", "AllowedMemoryNodes");
    add_io_weight(properties, limits);
    if (limits.v1_devices) add_devices(properties, *limits.v1_devices);
    return properties;
}

}  // namespace runcell::cgroup
