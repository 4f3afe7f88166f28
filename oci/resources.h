// linux.resources. An absent value, or a zero where engines send one for "unchanged", is nullopt.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/field.h"

namespace runcell::oci {

struct DeviceRule {
    bool allow = false;
    char type = 'a';                     // 'a' for all, 'b' or 'c'.
    std::optional<std::uint32_t> major;  // Any, if absent.
    std::optional<std::uint32_t> minor;
    std::string access = "rwm";
};

// Sizes are in bytes, and -1 means no limit.
struct Memory {
    std::optional<std::int64_t> limit;
    std::optional<std::int64_t> reservation;
    std::optional<std::int64_t> swap;  // Memory and swap together.
    std::optional<std::int64_t> kernel;
    std::optional<std::int64_t> kernel_tcp;
    std::optional<std::uint64_t> swappiness;
    bool disable_oom_killer = false;
    std::optional<bool> use_hierarchy;
    bool check_before_update = false;
};

struct Cpu {
    std::optional<std::uint64_t> shares;
    std::optional<std::int64_t> quota;
    std::optional<std::uint64_t> burst;
    std::optional<std::uint64_t> period;
    std::optional<std::int64_t> realtime_runtime;
    std::optional<std::uint64_t> realtime_period;
    std::string cpus;
    std::string mems;
    std::optional<std::int64_t> idle;
};

struct BlockIo {
    struct Weight {
        std::uint32_t major = 0, minor = 0;
        std::optional<std::uint16_t> weight, leaf_weight;
    };
    struct Throttle {
        std::uint32_t major = 0, minor = 0;
        std::uint64_t rate = 0;
    };

    std::optional<std::uint16_t> weight, leaf_weight;
    std::vector<Weight> device_weights;
    std::vector<Throttle> read_bps, write_bps, read_iops, write_iops;
};

struct HugepageLimit {
    std::string page_size;  // As cgroup files spell it: "2MB".
    std::uint64_t limit = 0;
};

struct NetworkPriority {
    std::string interface;
    std::uint32_t priority = 0;
};

struct RdmaLimit {
    std::string device;
    std::optional<std::uint32_t> handles, objects;
};

struct Resources {
    std::vector<DeviceRule> devices;
    Memory memory;
    Cpu cpu;
    std::optional<std::int64_t> pids_limit;  // Negative means no limit.
    BlockIo block_io;
    std::vector<HugepageLimit> hugepage_limits;
    std::optional<std::uint32_t> network_class;
    std::vector<NetworkPriority> network_priorities;
    std::vector<RdmaLimit> rdma;
    std::map<std::string, std::string> unified;
};

Resources parse_resources(const Field& resources);

// The numbers in a list such as "0-3,7". Throws if it is malformed.
std::vector<unsigned> parse_cpu_list(std::string_view list);

}  // namespace runcell::oci
