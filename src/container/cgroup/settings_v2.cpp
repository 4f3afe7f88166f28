#include <algorithm>
#include <bit>
#include <numbers>

#include "base/format.h"
#include "container/cgroup/settings.h"

namespace runcell::cgroup {
namespace {

constexpr char no_counterpart[] = "cgroup v2 has no such setting";

// Maps a v1 range linearly onto the weights of v2, 1 to 10000.
std::uint64_t to_weight(std::uint64_t value, std::uint64_t least, std::uint64_t most) {
    return 1 + (std::clamp(value, least, most) - least) * 9999 / (most - least);
}

// Loading the maths library for these two would cost every command more than reading its config does.
double binary_logarithm(std::uint64_t number) {
    const int whole = static_cast<int>(std::bit_width(number)) - 1;
    double rest = static_cast<double>(number) / static_cast<double>(1ULL << whole), logarithm = whole,
           bit = 1;
    for (int digits = 0; digits < 52; ++digits) {
        rest *= rest, bit /= 2;
        if (rest >= 2) rest /= 2, logarithm += bit;
    }
    return logarithm;
}

double power_of_ten(double exponent) {
    double scale = 1, term = 1, sum = 1;
    while (exponent >= 1) exponent -= 1, scale *= 10;
    for (int order = 1; order < 30; ++order) sum += term *= exponent * std::numbers::ln10 / order;
    return scale * sum;
}

// The quadratic in logarithms that maps the least, the default and the most of v1 to those of v2, as in runc.
std::uint64_t cpu_weight(std::uint64_t shares) {
    if (shares <= 2) return 1;
    if (shares >= 262144) return 10000;
    const double bits = binary_logarithm(shares), weight = power_of_ten((bits - 1) * (bits + 126) / 612);
    const auto below = static_cast<std::uint64_t>(weight);
    return static_cast<double>(below) < weight ? below + 1 : below;
}

// The specification limits memory and swap together; v2 limits swap alone.
std::int64_t swap_alone(const oci::Memory& memory, const ReadFile& current) {
    const std::int64_t total = memory.swap.value_or(-1);
    if (total < 0 || memory.limit == -1) return total;
    const std::uint64_t limit =
        memory.limit ? *memory.limit : current_number(current, "memory.max").value_or(UINT64_MAX);
    if (limit > static_cast<std::uint64_t>(total)) {
        refuse("memory.swap", "it counts memory and swap together, so it needs a memory.limit no larger");
    }
    return total - static_cast<std::int64_t>(limit);
}

void add_memory(Settings& settings, const oci::Memory& memory, const ReadFile& current) {
    if (memory.disable_oom_killer) refuse("memory.disableOOMKiller", no_counterpart);
    check_memory(memory, current, "memory.current");
    if (memory.kernel_tcp > 0) warn_of_no_effect("memory.kernelTCP", "memory.limit covers socket buffers");
    if (memory.swappiness) warn_of_no_effect("memory.swappiness", no_counterpart);
    // Swap is first, so that a lower limit on memory finds room to push pages out to.
    if (memory.swap || memory.limit == -1) {
        const std::int64_t swap = swap_alone(memory, current);
        settings.push_back(limit_setting("memory.swap", "memory.swap.max", swap, "max"));
        if (swap == 0) settings.back().if_missing = IfMissing::warn;
    }
    if (memory.limit) settings.push_back(limit_setting("memory.limit", "memory.max", *memory.limit, "max"));
    if (memory.reservation)
        settings.push_back(limit_setting("memory.reservation", "memory.low", *memory.reservation, "max"));
}

Settings weight_and_bandwidth(const oci::Cpu& cpu, const ReadFile& current) {
    if (cpu.realtime_runtime) refuse("cpu.realtimeRuntime", no_counterpart);
    if (cpu.realtime_period) refuse("cpu.realtimePeriod", no_counterpart);
    Settings settings;
    if (cpu.shares) settings.push_back({"cpu.shares", "cpu.weight", std::to_string(cpu_weight(*cpu.shares))});
    if (cpu.quota) {
        settings.push_back(limit_setting("cpu.quota", "cpu.max", *cpu.quota, "max"));
    } else if (cpu.period) {
        const std::string both = current("cpu.max").value_or("max");
        settings.push_back({"cpu.period", "cpu.max", both.substr(0, both.find(' '))});
    }
    if (cpu.period) settings.back().value += format(" {}", *cpu.period);
    return settings;
}

void add_block_io(Settings& settings, const oci::BlockIo& io, const ReadFile& current) {
    const auto weigh = [&](const char* field, const std::string& device, unsigned weight) {
        if (current("io.bfq.weight")) {
            settings.push_back({field, "io.bfq.weight", format("{}{}", device, weight)});
        } else {
            settings.push_back({field, "io.weight", format("{}{}", device, to_weight(weight, 10, 1000))});
        }
    };
    if (io.leaf_weight) refuse("blockIO.leafWeight", no_counterpart);
    if (io.weight) weigh("blockIO.weight", "", *io.weight);
    for (const oci::BlockIo::Weight& device : io.device_weights) {
        if (device.leaf_weight) refuse("blockIO.weightDevice", "cgroup v2 has no leafWeight");
        if (device.weight)
            weigh("blockIO.weightDevice", format("{}:{} ", device.major, device.minor), *device.weight);
    }
    const auto throttle = [&](const char* field, const char* key,
                              const std::vector<oci::BlockIo::Throttle>& devices) {
        for (const auto& [major, minor, rate] : devices) {
            const std::string limit = rate == 0 ? "max" : std::to_string(rate);
            settings.push_back({field, "io.max", format("{}:{} {}={}", major, minor, key, limit)});
        }
    };
    throttle("blockIO.throttleReadBpsDevice", "rbps", io.read_bps);
    throttle("blockIO.throttleWriteBpsDevice", "wbps", io.write_bps);
    throttle("blockIO.throttleReadIOPSDevice", "riops", io.read_iops);
    throttle("blockIO.throttleWriteIOPSDevice", "wiops", io.write_iops);
}

void add_unified(Settings& settings, const std::string& file, const std::string& value) {
    const std::string field = "unified." + file;
    if (file.starts_with('.') || file.find('.') == std::string::npos) {
        refuse(field, "expected a name such as memory.high");
    }
    // These would pull a stranger in to be killed with the container, or stop it from ever starting.
    for (const char* action : {"cgroup.procs", "cgroup.threads", "cgroup.kill", "cgroup.freeze"}) {
        if (file == action) refuse(field, "it acts on processes, and is not a limit");
    }
    // Files such as io.max take one line a write.
    const std::vector<std::string> lines = split(value, '\n');
    for (const std::string& line : lines) settings.push_back({field, file, line});
    if (lines.empty()) settings.push_back({field, file, ""});
}

}  // namespace

Settings v2_settings(const oci::Resources& resources, const ReadFile& current) {
    if (resources.network_class) refuse("network.classID", no_counterpart);
    if (!resources.network_priorities.empty()) refuse("network.priorities", no_counterpart);
    Settings settings;
    add_memory(settings, resources.memory, current);
    add_cpu(settings, resources.cpu, weight_and_bandwidth(resources.cpu, current), "cpu.max.burst", current);
    add_block_io(settings, resources.block_io, current);
    add_hugepages(settings, resources, "max");
    add_pids_and_rdma(settings, resources);
    for (const auto& [file, value] : resources.unified) add_unified(settings, file, value);
    return settings;
}

}  // namespace runcell::cgroup
