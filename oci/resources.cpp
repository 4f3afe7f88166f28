#include "oci/resources.h"

#include <bitset>

#include "base/error.h"

namespace runcell::oci {
namespace {

template <class T>
std::optional<T> nonzero(const Field& field) {
    const T value = field.or_else<T>();
    return value != 0 ? std::optional(value) : std::nullopt;
}

std::optional<std::int64_t> size_limit(const Field& field) {
    if (field.or_else<std::int64_t>() < -1) field.reject("expected a number of bytes, or -1 for no limit");
    return nonzero<std::int64_t>(field);
}

std::optional<std::uint32_t> device_number(const Field& field) {
    if (field.or_else<std::int64_t>(-1) == -1) return std::nullopt;
    return field.as<std::uint32_t>();
}

DeviceRule parse_device_rule(const Field& field) {
    static constexpr Named<char> types[] = {{"", 'a'}, {"a", 'a'}, {"b", 'b'}, {"c", 'c'}};
    DeviceRule rule{.allow = field["allow"].or_else<bool>(),
                    .type = field["type"] ? field["type"].one_of(types, "device type") : 'a',
                    .major = device_number(field["major"]),
                    .minor = device_number(field["minor"]),
                    .access = field["access"].or_else<std::string>("rwm")};
    // runc passes over other letters, so configs have them.
    std::erase_if(rule.access, [](char letter) { return letter != 'r' && letter != 'w' && letter != 'm'; });
    if (rule.access.empty()) field["access"].reject("expected some of the letters r, w and m");
    return rule;
}

Memory parse_memory(const Field& field) {
    Memory memory{.limit = size_limit(field["limit"]),
                  .reservation = size_limit(field["reservation"]),
                  .swap = size_limit(field["swap"]),
                  .kernel = size_limit(field["kernel"]),
                  .kernel_tcp = size_limit(field["kernelTCP"]),
                  .disable_oom_killer = field["disableOOMKiller"].or_else<bool>(),
                  .use_hierarchy = field["useHierarchy"].maybe<bool>(),
                  .check_before_update = field["checkBeforeUpdate"].or_else<bool>()};
    // Engines send -1, or -1 cast to unsigned, for the default.
    const Field swappiness = field["swappiness"];
    if (swappiness.json().text() != "-1" && swappiness.or_else<std::uint64_t>() != UINT64_MAX) {
        memory.swappiness = swappiness.maybe<std::uint64_t>();
    }
    return memory;
}

std::string cpu_list(const Field& field) {
    std::string list = field.or_else<std::string>();
    within(field.path(), [&] { parse_cpu_list(list); });
    return list;
}

Cpu parse_cpu(const Field& field) {
    return {.shares = nonzero<std::uint64_t>(field["shares"]),
            .quota = nonzero<std::int64_t>(field["quota"]),
            .burst = field["burst"].maybe<std::uint64_t>(),
            .period = nonzero<std::uint64_t>(field["period"]),
            .realtime_runtime = nonzero<std::int64_t>(field["realtimeRuntime"]),
            .realtime_period = nonzero<std::uint64_t>(field["realtimePeriod"]),
            .cpus = cpu_list(field["cpus"]),
            .mems = cpu_list(field["mems"]),
            .idle = field["idle"].maybe<std::int64_t>()};
}

BlockIo parse_block_io(const Field& field) {
    const auto weight = [](const Field& item) {
        return BlockIo::Weight{item["major"].or_else<std::uint32_t>(), item["minor"].or_else<std::uint32_t>(),
                               nonzero<std::uint16_t>(item["weight"]),
                               nonzero<std::uint16_t>(item["leafWeight"])};
    };
    const auto throttle = [](const Field& item) {
        return BlockIo::Throttle{item["major"].or_else<std::uint32_t>(),
                                 item["minor"].or_else<std::uint32_t>(),
                                 item["rate"].or_else<std::uint64_t>()};
    };
    return {.weight = nonzero<std::uint16_t>(field["weight"]),
            .leaf_weight = nonzero<std::uint16_t>(field["leafWeight"]),
            .device_weights = field["weightDevice"].list(weight),
            .read_bps = field["throttleReadBpsDevice"].list(throttle),
            .write_bps = field["throttleWriteBpsDevice"].list(throttle),
            .read_iops = field["throttleReadIOPSDevice"].list(throttle),
            .write_iops = field["throttleWriteIOPSDevice"].list(throttle)};
}

// These names become parts of file names, or words in a cgroup file.
std::string single_word(std::string name, const Field& field) {
    if (name.empty() || name.find_first_of("/ \n") != std::string::npos) {
        field.reject("expected a name with no slash or space");
    }
    return name;
}

HugepageLimit parse_hugepage_limit(const Field& field) {
    return {single_word(field["pageSize"].as<std::string>(), field["pageSize"]),
            field["limit"].or_else<std::uint64_t>()};
}

NetworkPriority parse_network_priority(const Field& field) {
    return {single_word(field["name"].as<std::string>(), field["name"]),
            field["priority"].or_else<std::uint32_t>()};
}

// As in runc 1.4: the first process counts, so a limit of 0 would let nothing start.
std::optional<std::int64_t> parse_pids_limit(const Field& field) {
    const auto limit = field.maybe<std::int64_t>();
    return limit == 0 ? 1 : limit;
}

}  // namespace

Resources parse_resources(const Field& resources) {
    Resources parsed{.devices = resources["devices"].list(parse_device_rule),
                     .memory = parse_memory(resources["memory"]),
                     .cpu = parse_cpu(resources["cpu"]),
                     .pids_limit = parse_pids_limit(resources["pids"]["limit"]),
                     .block_io = parse_block_io(resources["blockIO"]),
                     .hugepage_limits = resources["hugepageLimits"].list(parse_hugepage_limit),
                     .network_class = nonzero<std::uint32_t>(resources["network"]["classID"]),
                     .network_priorities = resources["network"]["priorities"].list(parse_network_priority)};
    for (const auto& [device, limit] : resources["rdma"].members()) {
        parsed.rdma.push_back({single_word(device, limit), limit["hcaHandles"].maybe<std::uint32_t>(),
                               limit["hcaObjects"].maybe<std::uint32_t>()});
    }
    for (const auto& [name, value] : resources["unified"].members()) {
        parsed.unified[single_word(name, value)] = value.or_else<std::string>();
    }
    return parsed;
}

std::vector<unsigned> parse_cpu_list(std::string_view list) {
    std::bitset<8192> chosen;  // The most processors that Linux can be built for.
    for (const std::string_view range : split(list, ',')) {
        const std::size_t dash = range.find('-');
        const auto first = parse_number<unsigned>(trim(range.substr(0, dash)));
        const auto last =
            dash == std::string::npos ? first : parse_number<unsigned>(trim(range.substr(dash + 1)));
        if (!first || !last || *first > *last || *last >= chosen.size()) {
            fail("expected a list such as \"0-3,7\", not \"{}\"", list);
        }
        for (unsigned number = *first; number <= *last; ++number) chosen.set(number);
    }
    std::vector<unsigned> numbers;
    for (unsigned number = 0, left = static_cast<unsigned>(chosen.count()); left > 0; ++number) {
        if (!chosen[number]) continue;
        numbers.push_back(number);
        --left;
    }
    return numbers;
}

}  // namespace runcell::oci
