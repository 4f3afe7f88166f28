#include "oci/spec.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include <random>

#include "base/file.h"
#include "base/format.h"
#include "oci/example.h"
#include "test/support/scratch.h"

namespace runcell::test {
namespace {

oci::Spec parse(std::string_view text) {
    return oci::parse_spec(Json::parse(text), "/bundle");
}

// The least config, with further members at its top and in its process.
std::string config(std::string_view top, std::string_view process = R"("terminal":false)") {
    return format(R"({{"root":{{"path":"rootfs"}},"process":{{"args":["sh"],"cwd":"/",{}}},{}}})", process,
                  top);
}

oci::Spec parse_linux(std::string_view members) {
    return parse(config(format(R"("linux":{{{}}})", members)));
}

oci::Mount parse_bind(std::string_view options) {
    return parse(config(format(R"("mounts":[{{"source":"a","destination":"b/../c/","options":[{}]}}])",
                               options)))
        .mounts.at(0);
}

// Something from every part of the example.
void expect_the_example(const oci::Spec& spec) {
    EXPECT_EQ(spec.root, "/bundle/rootfs");
    EXPECT_TRUE(spec.root_read_only);
    EXPECT_EQ(spec.hostname, "runcell");
    EXPECT_EQ(spec.process.args, std::vector<std::string>{"sh"});
    EXPECT_TRUE(spec.process.no_new_privileges);
    EXPECT_EQ(spec.process.capabilities.bounding, 0x20000420U);
    EXPECT_EQ(spec.process.rlimits.at(0).limit.rlim_max, 1024U);
    EXPECT_EQ(spec.mounts.at(1).data, "mode=755,size=65536k");
    EXPECT_EQ(spec.namespaces.created,
              CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNS);
    EXPECT_EQ(spec.masked_paths.size(), 10U);
    EXPECT_FALSE(spec.resources.devices.at(0).allow);
}

// A copy in which `change` has been given every value, the innermost first.
Json rewritten(const Json& value, const std::function<Json(Json)>& change) {
    Json copy = value.type() == Json::Type::object  ? Json::object()
                : value.type() == Json::Type::array ? Json::array()
                                                    : value;
    for (const Json& item : value.items()) copy.push_back(rewritten(item, change));
    for (const auto& [key, member] : value.members()) copy.add(key, rewritten(member, change));
    return change(std::move(copy));
}

std::string example_with_each_object(const std::function<Json(Json)>& change) {
    return rewritten(oci::example_config(),
                     [&](Json value) {
                         return value.type() == Json::Type::object ? change(std::move(value)) : value;
                     })
        .dump();
}

TEST(Spec, ReadsItsOwnExamples) {
    expect_the_example(parse(oci::example_config().pretty()));
    EXPECT_EQ(parse(oci::rootless_example_config(7, 8).dump()).namespaces.id_mappings.gids.at(0).host_id, 8U);
}

TEST(Spec, IsTheSameWithAByteOrderMarkAndCarriageReturns) {
    expect_the_example(
        parse("\xef\xbb\xbf" + join(split(oci::example_config().pretty(), '\n'), "\r\n") + "\r\n"));
}

TEST(Spec, IsTheSameWithKeysInAnotherLetterCase) {
    expect_the_example(parse(example_with_each_object([](const Json& object) {
        Json shouted = Json::object();
        for (auto [key, value] : object.members()) {
            for (char& letter : key) letter = static_cast<char>(std::toupper(letter));
            shouted.add(key, value);
        }
        return shouted;
    })));
}

TEST(Spec, IsTheSameWithUnknownKeysAndNulls) {
    expect_the_example(parse(example_with_each_object([](Json object) {
        object.add("x-comment", Json::object({{"args", 5}}));
        for (const char* key : {"hooks", "annotations", "vm", "seccomp", "sysctl", "intelRdt", "personality",
                                "memory", "cpu", "pids", "uidMappings", "timeOffsets", "scheduler",
                                "oomScoreAdj", "umask", "ambient", "options", "major", "memoryPolicy"}) {
            if (object.find(key) == nullptr) object.add(key, {});
        }
        return object;
    })));
}

TEST(Spec, KeepsTheLetterCaseOfNamesThatAreData) {
    const oci::Spec spec = parse(config(R"("annotations":{"Key":"1","key":"2","empty":null})"));
    EXPECT_EQ(spec.annotations,
              (std::map<std::string, std::string>{{"Key", "1"}, {"key", "2"}, {"empty", ""}}));
}

TEST(Spec, IsRefusedPastTheLimitsOfDepthAndSize) {
    const auto nested = [](std::size_t depth) {
        return config(R"("x":)" + std::string(depth, '[') + std::string(depth, ']'));
    };
    EXPECT_EQ(parse(nested(63)).root, "/bundle/rootfs");
    EXPECT_THAT([&] { parse(nested(64)); }, FailsWith("nested deeper than 64"));
    EXPECT_THAT([&] { parse(nested(1'000'000)); }, FailsWith("nested deeper than 64"));

    std::string padded = config(R"("x":1)");
    padded.resize(16 << 20, ' ');
    const Fd file(::memfd_create("config", MFD_CLOEXEC));
    const auto load = [&] { return oci::parse_spec(Json::load(path_through_proc(file)), "/bundle"); };
    write_all(file.get(), padded);
    EXPECT_EQ(load().root, "/bundle/rootfs");
    write_all(file.get(), " ");
    EXPECT_THAT(load, FailsWith("larger than"));
}

TEST(Spec, ErrorsNameTheField) {
    constexpr std::pair<const char*, const char*> in_process[] = {
        {R"("args":[])", "process.args: must name a command"},
        {R"("args":"sh")", "process.args: expected an array"},
        {R"("args":["a\u0000b"])", "process.args[0]: contains a NUL"},
        {R"("cwd":"here")", "process.cwd: must be an absolute path"},
        {R"("env":["A=1","B"])", "process.env[1]: expected NAME=value"},
        {R"("terminal":"true")", "process.terminal: expected true or false"},
        {R"("user":{"uid":-1})", "process.user.uid: expected an unsigned 32-bit integer"},
        {R"("user":{"uid":4294967296})", "process.user.uid: expected an unsigned 32-bit integer"},
        {R"("user":{"additionalGids":[4294967295]})", "process.user.additionalGids[0]: 4294967295 is not"},
        {R"("rlimits":[{"type":"RLIMIT_CORE","soft":2,"hard":1}])", "process.rlimits[0].soft: is above"},
        {R"("rlimits":[{"type":"NOFILE"}])", "process.rlimits[0].type: unknown limit \"NOFILE\""},
        {R"("oomScoreAdj":1001)", "process.oomScoreAdj: expected a number from -1000 to 1000"},
        {R"("ioPriority":{"class":"IOPRIO_CLASS_BE","priority":8})",
         "process.ioPriority.priority: expected"}};
    for (const auto& fault : in_process) {
        EXPECT_THAT([&] { parse(config(R"("x":1)", fault.first)); }, FailsWith(fault.second));
    }
    constexpr std::pair<const char*, const char*> in_linux[] = {
        {R"("namespaces":[{"type":"net"}])", "linux.namespaces[0].type: unknown namespace \"net\""},
        {R"("namespaces":[{"type":"pid"},{"type":"pid"}])", "linux.namespaces[1].type: pid is listed twice"},
        {R"("namespaces":[{"type":"user"}])", "linux.uidMappings: a new user namespace needs some"},
        {R"("timeOffsets":{"boottime":{}})", "linux.timeOffsets.boottime: needs a new time namespace"},
        {R"("devices":[{"path":"/a","type":"x"}])", "linux.devices[0].type: unknown device type"},
        {R"("maskedPaths":["proc"])", "linux.maskedPaths[0]: must be an absolute path"},
        {R"("sysctl":{"net/../vm/swappiness":"1"})", "is not in a namespace"},
        {R"("resources":{"memory":{"limit":"1g"}})", "linux.resources.memory.limit: expected a signed"},
        {R"("resources":{"cpu":{"cpus":"3-1"}})", "linux.resources.cpu.cpus: expected a list"},
        {R"("memoryPolicy":{"mode":"MPOL_LOCAL","nodes":"0-1"})",
         "linux.memoryPolicy.nodes: this mode requires 0"},
        {R"("seccomp":{"defaultAction":"ALLOW"})", "linux.seccomp.defaultAction: unknown action"}};
    for (const auto& fault : in_linux)
        EXPECT_THAT([&] { parse_linux(fault.first); }, FailsWith(fault.second));
    EXPECT_THAT([] { parse(config(R"("hooks":{"poststop":[{"path":"/a","timeout":0}]})")); },
                FailsWith("hooks.poststop[0].timeout: must be greater than zero"));
    EXPECT_THAT([] { parse("[]"); }, FailsWith("expected an object"));
}

TEST(Spec, AValueOfAnyWrongTypeIsReadOrRefusedWithItsPath) {
    const Json strays[] = {
        Json(), true, -1, Json::number("1e99"), "", Json::array({Json()}), Json::object({{"a", 1}})};
    std::mt19937 random(1);
    int refusals = 0;
    for (int round = 0; round < 500; ++round) {
        const Json damaged = rewritten(oci::example_config(), [&](const Json& value) {
            return random() % 100 == 0 && value.find("process") == nullptr
                       ? strays[random() % std::size(strays)]
                       : value;
        });
        try {
            oci::parse_spec(damaged, "/bundle");
        } catch (const std::runtime_error& error) {
            EXPECT_THAT(error.what(),
                        testing::ContainsRegex("^(ociVersion|process|root|hostname|mounts|linux)[^ ]*: "));
            ++refusals;
        }
    }
    EXPECT_GT(refusals, 100);
}

TEST(Spec, HoldsAnUnlimitedRlimit) {
    const oci::Spec spec =
        parse(config(R"("x":1)", R"("rlimits":[{"type":"RLIMIT_CORE","hard":18446744073709551615}])"));
    EXPECT_EQ(spec.process.rlimits.at(0).limit.rlim_max, RLIM_INFINITY);
}

TEST(Spec, TheLastOfOpposedMountOptionsWins) {
    const oci::Mount mount = parse_bind(R"("rbind","ro","nosuid","rw","rnoexec","rslave")");
    EXPECT_EQ(mount.source, "/bundle/a");
    EXPECT_EQ(mount.destination, "/c");
    EXPECT_TRUE(mount.recursive);
    EXPECT_EQ(mount.flags.set, MS_NOSUID);
    EXPECT_EQ(mount.flags.clear, MS_RDONLY);
    EXPECT_EQ(mount.recursive_flags.set, MS_NOEXEC);
    EXPECT_EQ(mount.propagation, std::vector<unsigned long>{MS_SLAVE | MS_REC});
}

TEST(Spec, ASysctlsFirstSeparatorDecidesItsFile) {
    const oci::Spec spec = parse_linux(R"("namespaces":[{"type":"network"}],
        "sysctl":{"net.ipv4.conf.eth0/100.rp_filter":"1","net/ipv4/conf/eth0.100/rp_filter":"1"})");
    ASSERT_EQ(spec.sysctls.size(), 2U);
    for (const oci::Sysctl& sysctl : spec.sysctls) EXPECT_EQ(sysctl.file, "net/ipv4/conf/eth0.100/rp_filter");
}

TEST(Spec, ReadsAMemoryPolicy) {
    const oci::Spec spec =
        parse_linux(R"("memoryPolicy":{"mode":"MPOL_BIND","nodes":"4,0-1","flags":["MPOL_F_STATIC_NODES"]})");
    const oci::MemoryPolicy policy = spec.memory_policy.value_or(oci::MemoryPolicy{});
    EXPECT_EQ(policy.mode, MPOL_BIND | MPOL_F_STATIC_NODES);
    EXPECT_EQ(policy.nodes, (std::vector<unsigned>{0, 1, 4}));
}

}  // namespace
}  // namespace runcell::test
