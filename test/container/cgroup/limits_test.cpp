// What needs no kernel: paths, the translation of limits, and the meaning of device rules.
#include <cmath>
#include <cstring>
#include <random>

#include "base/error.h"
#include "container/cgroup/device_filter.h"
#include "container/cgroup/layout.h"
#include "container/cgroup/stats.h"
#include "container/cgroup/unit_properties.h"
#include "test/support/scratch.h"

namespace runcell::cgroup {
namespace {

using test::FailsWith;
using Lines = std::vector<std::string>;
using Files = std::map<std::string, std::string, std::less<>>;

oci::Resources limits(std::string_view json) {
    const Json document = Json::parse(json);
    return oci::parse_resources(Field(document));
}

ReadFile reader_of(const Files& files) {
    return [files](std::string_view file) {
        const auto found = files.find(file);
        return found != files.end() ? std::optional(found->second) : std::nullopt;
    };
}

Lines lines_of(const Settings& settings) {
    Lines lines;
    for (const Setting& setting : settings) lines.push_back(format("{} {}", setting.file, setting.value));
    return lines;
}

Lines v1(std::string_view json, const Files& files = {}) {
    return lines_of(v1_settings(limits(json), reader_of(files)));
}

Lines v2(std::string_view json, const Files& files = {}) {
    return lines_of(v2_settings(limits(json), reader_of(files)));
}

TEST(CgroupLimits, TheInverseOfAWriteForOneDeviceNamesThatDevice) {
    const Settings written = {{"", "io.max", "8:0 rbps=1"},
                              {"", "io.max", "8:16 rbps=1"},
                              {"", "io.weight", "8:0 5"},
                              {"", "io.weight", "5"},
                              {"", "blkio.throttle.read_bps_device", "8:0 1"},
                              {"", "memory.oom_control", "1"},
                              {"", "absent", "1"}};
    const Files before = {{"io.max", "8:16 rbps=7 wbps=max"},
                          {"io.weight", "default 100\n8:16 9"},
                          {"blkio.throttle.read_bps_device", ""},
                          {"memory.oom_control", "oom_kill_disable 0\nunder_oom 0"}};
    EXPECT_EQ(lines_of(inverse_of(written, reader_of(before))),
              (Lines{"memory.oom_control 0", "blkio.throttle.read_bps_device 8:0 0", "io.weight default 100",
                     "io.weight 8:0 default", "io.max 8:16 rbps=7 wbps=max",
                     "io.max 8:0 rbps=max wbps=max riops=max wiops=max"}));
}

TEST(CgroupPath, NeverLeadsUpwards) {
    EXPECT_EQ(confine_path("/a//b/../c/"), "/a/c");
    EXPECT_EQ(confine_path("/../../a"), "/a");
    EXPECT_EQ(confine_path("a/../../../b"), "b");
    for (const char* path : {"/", "..", "/a/..", "."}) {
        EXPECT_THAT([&] { confine_path(path); }, FailsWith("linux.cgroupsPath"));
    }
}

TEST(CgroupPath, CoMountedControllersShareAFolder) {
    const std::vector<Membership> own = parse_memberships("3:cpu,cpuacct:/a:b\n0::/\n");
    ASSERT_EQ(own.size(), 2U);
    EXPECT_EQ(own[0].path, "/a:b");
    EXPECT_EQ(own[1].controllers, "");
    const Folders folders{{{own[0].controllers, "/both"}, {"unified", "/v2"}}};
    EXPECT_EQ(*folders.holding("cpu.shares"), "/both");
    EXPECT_EQ(*folders.holding("cpuacct.usage"), "/both");
    EXPECT_EQ(folders.holding("cpuset.cpus"), nullptr);
}

TEST(CgroupPath, SystemdNamesBecomeNestedSlices) {
    const auto path_of = [](const char* path, bool rootless = false) {
        return scope_path(name_scope({"web", path, true, rootless}));
    };
    EXPECT_EQ(path_of(""), "/system.slice/runcell-web.scope");
    EXPECT_EQ(path_of(":libpod:1", true), "/user.slice/libpod-1.scope");
    EXPECT_EQ(path_of("a-b-c.slice:cri:1"), "/a.slice/a-b.slice/a-b-c.slice/cri-1.scope");
    EXPECT_EQ(path_of("-.slice:cri:1"), "/cri-1.scope");
    for (const char* path :
         {"/a/b", "a.slice:b", "a:b:c", "a--b.slice:c:d", ".slice:a:b", ":a:../b", ":a:", ":a:b.slice"}) {
        EXPECT_THAT([&] { path_of(path); }, FailsWith("linux.cgroupsPath")) << path;
    }
}

constexpr char common_limits[] = R"({
    "memory": {"limit": 100, "swap": 300, "reservation": -1},
    "cpu": {"shares": 262144, "quota": 5000, "period": 10000, "burst": 7, "idle": 0, "cpus": "1-2", "mems": "0"},
    "pids": {"limit": -1},
    "blockIO": {"weight": 1000, "weightDevice": [{"major": 8, "minor": 0, "weight": 10}],
                "throttleReadBpsDevice": [{"major": 8, "minor": 0, "rate": 1}],
                "throttleWriteBpsDevice": [{"major": 8, "minor": 0, "rate": 2}],
                "throttleReadIOPSDevice": [{"major": 8, "minor": 0, "rate": 3}],
                "throttleWriteIOPSDevice": [{"major": 8, "minor": 0, "rate": 0}]},
    "hugepageLimits": [{"pageSize": "2MB", "limit": 0}],
    "rdma": {"mlx5_0": {"hcaObjects": 4}}})";

TEST(Settings, V1HasAFileForEveryLimit) {
    EXPECT_EQ(v1(common_limits), (Lines{"memory.limit_in_bytes 100",
                                        "memory.memsw.limit_in_bytes 300",
                                        "memory.soft_limit_in_bytes -1",
                                        "cpu.idle 0",
                                        "cpu.shares 262144",
                                        "cpu.cfs_period_us 10000",
                                        "cpu.cfs_quota_us 5000",
                                        "cpu.cfs_burst_us 7",
                                        "cpuset.cpus 1-2",
                                        "cpuset.mems 0",
                                        "blkio.bfq.weight 1000",
                                        "blkio.bfq.weight_device 8:0 10",
                                        "blkio.throttle.read_bps_device 8:0 1",
                                        "blkio.throttle.write_bps_device 8:0 2",
                                        "blkio.throttle.read_iops_device 8:0 3",
                                        "blkio.throttle.write_iops_device 8:0 0",
                                        "hugetlb.2MB.limit_in_bytes 0",
                                        "hugetlb.2MB.rsvd.limit_in_bytes 0",
                                        "pids.max max",
                                        "rdma.max mlx5_0 hca_object=4"}));
    EXPECT_EQ(v1(R"({"memory": {"kernelTCP": 9, "swappiness": 0, "disableOOMKiller": true},
                     "cpu": {"realtimeRuntime": 1, "realtimePeriod": 2}, "blockIO": {"leafWeight": 10},
                     "network": {"classID": 3, "priorities": [{"name": "lo", "priority": 4}]}})"),
              (Lines{"memory.kmem.tcp.limit_in_bytes 9", "memory.swappiness 0", "memory.oom_control 1",
                     "cpu.rt_period_us 2", "cpu.rt_runtime_us 1", "blkio.leaf_weight 10", "net_cls.classid 3",
                     "net_prio.ifpriomap lo 4"}));
}

TEST(Settings, V1OrdersPairsSoThatEachStepIsValid) {
    const Files now{{"memory.limit_in_bytes", "200"}, {"cpu.cfs_period_us", "100000"}};
    EXPECT_EQ(v1(R"({"memory": {"limit": 300, "swap": 300}})", now),
              (Lines{"memory.memsw.limit_in_bytes 300", "memory.limit_in_bytes 300"}));
    EXPECT_EQ(v1(R"({"memory": {"limit": 100, "swap": 100}})", now),
              (Lines{"memory.limit_in_bytes 100", "memory.memsw.limit_in_bytes 100"}));
    EXPECT_EQ(v1(R"({"memory": {"limit": -1}})", now),
              (Lines{"memory.memsw.limit_in_bytes -1", "memory.limit_in_bytes -1"}));
    EXPECT_EQ(v1(R"({"cpu": {"quota": 5000, "period": 10000}})", now),
              (Lines{"cpu.cfs_quota_us 5000", "cpu.cfs_period_us 10000"}));
}

TEST(Settings, V2ConvertsEveryLimit) {
    EXPECT_EQ(v2(common_limits),
              (Lines{"memory.swap.max 200", "memory.max 100", "memory.low max", "cpu.idle 0",
                     "cpu.weight 10000", "cpu.max 5000 10000", "cpu.max.burst 7", "cpuset.cpus 1-2",
                     "cpuset.mems 0", "io.weight 10000", "io.weight 8:0 1", "io.max 8:0 rbps=1",
                     "io.max 8:0 wbps=2", "io.max 8:0 riops=3", "io.max 8:0 wiops=max", "hugetlb.2MB.max 0",
                     "hugetlb.2MB.rsvd.max 0", "pids.max max", "rdma.max mlx5_0 hca_object=4"}));
    EXPECT_EQ(v2(R"({"blockIO": {"weight": 500}})", {{"io.bfq.weight", "default 100"}}),
              Lines{"io.bfq.weight 500"});
    EXPECT_EQ(v2(R"({"memory": {"swap": 300}})", {{"memory.max", "120"}}), Lines{"memory.swap.max 180"});
    EXPECT_EQ(
        v2(R"({"pids": {"limit": 1}, "unified": {"pids.max": "2", "io.max": "8:0 rbps=1\n8:1 rbps=2\n"}})"),
        (Lines{"pids.max 1", "io.max 8:0 rbps=1", "io.max 8:1 rbps=2", "pids.max 2"}));
}

TEST(Settings, EveryNumberOfSharesGetsTheWeightThatRuncGivesIt) {
    const ReadFile no_files = reader_of({});
    for (std::uint64_t shares = 3; shares < 262144; shares += shares < 20000 ? 1 : 61) {
        const double bits = std::log2(static_cast<double>(shares));
        const double weight = std::ceil(std::pow(10, (bits * bits + 125 * bits) / 612 - 7.0 / 34));
        ASSERT_EQ(v2_settings({.cpu = {.shares = shares}}, no_files).at(0).value,
                  std::to_string(static_cast<int>(weight)))
            << shares;
    }
}

TEST(Settings, ARefusalNamesItsField) {
    for (const auto& refusal : std::vector<std::pair<const char*, std::string>>{
             {R"({"memory": {"limit": 2, "swap": 1}})", "memory.swap"},
             {R"({"memory": {"swap": 1}})", "memory.swap"},
             {R"({"memory": {"limit": 5, "checkBeforeUpdate": true}})", "memory.limit"},
             {R"({"memory": {"disableOOMKiller": true}})", "memory.disableOOMKiller"},
             {R"({"cpu": {"realtimeRuntime": 1}})", "cpu.realtimeRuntime"},
             {R"({"blockIO": {"leafWeight": 10}})", "blockIO.leafWeight"},
             {R"({"network": {"classID": 1}})", "network.classID"},
             {R"({"unified": {"..": "1"}})", "unified..."},
             {R"({"unified": {"cgroup.procs": "1"}})", "unified.cgroup.procs"}}) {
        EXPECT_THAT(
            [&] {
                v2(refusal.first, {{"memory.current", "6"}});
            },
            FailsWith("linux.resources." + refusal.second + ": "));
    }
    EXPECT_THAT([] { v1(R"({"unified": {"pids.max": "1"}})"); }, FailsWith("linux.resources.unified: "));
    EXPECT_THAT([] { v1(R"({"cpu": {"shares": 1}})"); }, FailsWith("linux.resources.cpu.shares: "));
}

TEST(Settings, OnlyARealLimitNeedsItsController) {
    const test::Scratch empty;
    const auto set = [&](const char* json) {
        cgroup::apply(v2_settings(limits(json), reader_of({})), {{{"", empty.path()}}});
    };
    EXPECT_NO_THROW(
        set(R"({"pids": {"limit": -1}, "memory": {"limit": -1}, "cpu": {"quota": -1, "burst": 0}})"));
    EXPECT_THAT([&] { set(R"({"pids": {"limit": 1}})"); },
                FailsWith("pids.limit: the cgroup has no pids.max"));
}

TEST(UnitProperties, FollowWhatTheCgroupNowHolds) {
    const Files files{{"memory.high", "1024"},  {"memory.max", "5"},       {"pids.max", "max"},
                      {"cpu.max", "1000 3000"}, {"cpuset.cpus", "0-1,17"}, {"io.bfq.weight", "default 1000"}};
    const oci::Resources resources = limits(R"({"unified": {"memory.high": "1K"}, "pids": {"limit": -1},
        "cpu": {"quota": 1000, "cpus": "17,0,1"}, "blockIO": {"weight": 1000}})");
    std::map<std::string, Property::Value> found;
    for (const Property& property :
         unit_properties({v2_settings(resources, reader_of(files)), reader_of(files)})) {
        found[property.name] = property.value;
    }
    EXPECT_TRUE(found == (decltype(found){{"MemoryHigh", 1024UL},
                                          {"TasksMax", UINT64_MAX},
                                          {"CPUQuotaPerSecUSec", 340'000UL},
                                          {"CPUQuotaPeriodUSec", 3000UL},
                                          {"AllowedCPUs", BitMask{3, 0, 2}},
                                          {"IOWeight", 10000UL}}));
}

TEST(Stats, ReadBlockIoHugePagesAndPressure) {
    const test::Scratch folder;
    folder.write("io.stat", "8:16 rbytes=4096 wbytes=0 rios=1 wios=0 dbytes=7\n");
    folder.write("cpu.pressure", "some avg10=0.25 total=9\n");
    folder.write("hugetlb.2MB.current", "2097152\n");
    Json stats = read_stats({{{"", folder.path()}}});
    EXPECT_EQ(
        stats["blkio"]["ioServiceBytesRecursive"].dump(),
        R"([{"major":8,"minor":16,"op":"Read","value":4096},{"major":8,"minor":16,"op":"Write","value":0}])");
    EXPECT_EQ(stats["cpu"]["psi"].dump(), R"({"some":{"avg10":0.25,"total":9}})");
    EXPECT_EQ(stats["hugetlb"]["2MB"]["usage"].text(), "2097152");

    folder.write("blkio.bfq.io_serviced_recursive", "Total 0\n");
    folder.write("blkio.throttle.io_serviced_recursive", "8:0 Sync 3\nTotal 3\n");
    EXPECT_EQ(read_stats({{{"blkio", folder.path()}}})["blkio"].dump(),
              R"({"ioServicedRecursive":[{"major":8,"minor":0,"op":"Sync","value":3}]})");
}

// The few instructions that a device filter is made of.
bool run_filter(const std::vector<bpf_insn>& code, const bpf_cgroup_dev_ctx& context) {
    std::uint32_t registers[4] = {};
    for (std::size_t at = 0;; ++at) {
        const bpf_insn& step = code.at(at);
        std::uint32_t& target = registers[step.dst_reg];
        const auto constant = static_cast<std::uint32_t>(step.imm);
        switch (step.code) {
        case BPF_LDX | BPF_MEM | BPF_W:
            std::memcpy(&target, reinterpret_cast<const char*>(&context) + step.off, 4);
            break;
        case BPF_ALU | BPF_MOV:
            target = constant;
            break;
        case BPF_ALU | BPF_AND:
            target &= constant;
            break;
        case BPF_ALU | BPF_RSH:
            target >>= constant;
            break;
        case BPF_JMP32 | BPF_JNE:
            at += target != constant ? step.off : 0;
            break;
        case BPF_JMP32 | BPF_JSET:
            at += (target & constant) != 0 ? step.off : 0;
            break;
        case BPF_JMP | BPF_JA:
            at += step.off;
            break;
        case BPF_JMP | BPF_EXIT:
            return registers[0] != 0;
        default:
            fail("unknown instruction {}", step.code);
        }
    }
}

template <class Rule>
bool names(const Rule& rule, const DeviceRange& device) {
    return (rule.type == 'a' || rule.type == device.type) && (!rule.major || rule.major == device.major) &&
           (!rule.minor || rule.minor == device.minor);
}

bool last_match_allows(const std::vector<oci::DeviceRule>& rules, const DeviceRange& request) {
    for (const char letter : access_letters(request.access)) {
        bool allowed = false;
        for (const oci::DeviceRule& rule : rules) {
            if (names(rule, request) && rule.access.find(letter) != std::string::npos) allowed = rule.allow;
        }
        if (!allowed) return false;
    }
    return true;
}

std::vector<oci::DeviceRule> random_rules(std::mt19937& random) {
    const auto number = [&] {
        return random() % 2 == 0 ? std::optional<std::uint32_t>(random() % 2) : std::nullopt;
    };
    std::vector<oci::DeviceRule> rules(1 + random() % 6);
    for (oci::DeviceRule& rule : rules) {
        rule = {random() % 2 == 0, "abc"[random() % 3], number(), number(),
                access_letters(random() % 2 == 0 ? 7 : static_cast<unsigned>(1 + random() % 7))};
    }
    return rules;
}

TEST(DeviceRules, BothFormsLetTheLastMatchDecide) {
    std::mt19937 random(1);
    int expressible_in_v1 = 0;
    for (int round = 0; round < 1000; ++round) {
        const std::vector<oci::DeviceRule> rules = random_rules(random);
        const DevicePolicy policy = device_policy(rules);
        const std::vector<bpf_insn> code = compile_device_filter(policy);
        std::optional<std::vector<DeviceRange>> exceptions;
        try {
            exceptions = device_exceptions(policy);
            ++expressible_in_v1;
        } catch (const std::exception& error) {
            ASSERT_THAT(error.what(), testing::HasSubstr("linux.resources.devices: cgroup v1 cannot"));
        }
        for (unsigned choice = 0; choice < 2 * 3 * 3 * 7; ++choice) {
            const unsigned major = choice / 2 % 3, minor = choice / 6 % 3, access = 1 + choice / 18;
            const DeviceRange request{"bc"[choice % 2], major, minor, access};
            const bool expected = last_match_allows(rules, request);
            const unsigned type = request.type == 'b' ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR;
            ASSERT_EQ(run_filter(code, {access << 16 | type, major, minor}), expected) << round;
            if (!exceptions) continue;
            unsigned excepted = 0;
            for (const DeviceRange& range : *exceptions) excepted |= names(range, request) ? range.access : 0;
            ASSERT_EQ((access & (policy.allow_by_default ? excepted : ~excepted)) == 0, expected) << round;
        }
    }
    EXPECT_GT(expressible_in_v1, 500);
}

TEST(DeviceRules, V1EditsAnAllowListInPlace) {
    const DevicePolicy policy = device_policy({{true, 'c', 1, 3, "rw"}, {true, 'b', 8, {}, "m"}});
    EXPECT_EQ(lines_of(v1_device_settings(policy, "a *:* rwm")),
              (Lines{"devices.deny a", "devices.allow c 1:3 rw", "devices.allow b 8:* m"}));
    EXPECT_EQ(lines_of(v1_device_settings(policy, "c 1:3 rwm\nb 8:* m\nc 1:5 r")),
              (Lines{"devices.allow c 1:3 rw", "devices.allow b 8:* m", "devices.deny c 1:3 m",
                     "devices.deny c 1:5 r"}));
}

}  // namespace
}  // namespace runcell::cgroup
