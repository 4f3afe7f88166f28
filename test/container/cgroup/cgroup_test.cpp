// Real cgroups, of whichever version the host has.
#include "container/cgroup/cgroup.h"

#include <grp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/random.h"
#include "container/cgroup/layout.h"
#include "container/cgroup/systemd.h"
#include "test/support/scratch.h"

namespace runcell::cgroup {
namespace {

using container::Cgroup;
using test::FailsWith;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr uid_t nobody = 65534;
constexpr char only_null[] =
    R"({"devices": [{"allow": false}, {"allow": true, "type": "c", "major": 1, "minor": 3, "access": "rw"}]})";

oci::Resources limits(std::string_view json) {
    const Json document = Json::parse(json);
    return oci::parse_resources(Field(document));
}

Cgroup reloaded(const Cgroup& cgroup) {
    const Json record = Json::parse(cgroup.to_json().dump());
    return Cgroup::from_json(Field(record), systemd_driver());
}

// Returns once the child is in the cgroup. It runs `body` when it is sent Done.
Child start_in(Cgroup& cgroup, const std::function<int()>& body = nullptr) {
    Child child = spawn({.cgroup = cgroup.birth_folder()}, [&](Channel& parent) {
        cgroup.enter();
        parent.send(Done{});
        return parent.receive_unless_closed<Done>() ? body() : 0;
    });
    child.channel.receive<Done>();
    return child;
}

int finish(const Child& child) {
    child.channel.send(Done{});
    return child.process.reap();
}

bool can_open(Cgroup& cgroup, const char* device, int flags) {
    return finish(start_in(cgroup, [&] { return ::open(device, flags | O_CLOEXEC) >= 0 ? 0 : 1; })) == 0;
}

// Runs expectations in a child, which is free to change its user or its cgroup.
void in_child(const std::function<void()>& body) {
    std::fflush(stdout);
    Child child = spawn({}, [&](Channel& parent) {
        body();
        std::fflush(stdout);
        parent.send(testing::Test::HasFailure());
        return 0;
    });
    EXPECT_FALSE(child.channel.receive<bool>());
    child.process.reap();
}

void become_nobody() {
    check(::setgroups(0, nullptr), "drop groups");
    check(::setresgid(nobody, nobody, nobody), "set the group");
    check(::setresuid(nobody, nobody, nobody), "set the user");
}

std::string unique_name() {
    return format("runcell_test_{:x}", random_value<std::uint64_t>());
}

std::string read(const Cgroup& cgroup, std::string_view v1_file, std::string_view v2_file) {
    return Folders{cgroup.hierarchies()}.read(host_is_pure_v2() ? v2_file : v1_file).value_or("missing");
}

class CgroupTest : public testing::Test {
protected:
    void SetUp() override {
        if (::geteuid() != 0) GTEST_SKIP() << "making cgroups needs root";
        top = Cgroup::locate({.path = top_path});
    }
    void TearDown() override {
        top.destroy();
        for (const Hierarchy& hierarchy : top.hierarchies()) EXPECT_FALSE(exists(hierarchy.path));
    }

    Cgroup located(const std::string& name, bool rootless = false) const {
        return Cgroup::locate({.path = join_path(top_path, name), .rootless = rootless});
    }
    Cgroup made(const std::string& name, std::string_view json = "{}") const {
        Cgroup cgroup = located(name);
        cgroup.create(limits(json));
        return cgroup;
    }

    const std::string top_path = '/' + unique_name();
    Cgroup top;
};

TEST(NoCgroup, DoesNothingAndRefusesLimits) {
    Cgroup none = reloaded(Cgroup());
    EXPECT_EQ(none.birth_folder(), -1);
    none.enter();
    none.signal_all(SIGKILL);
    none.destroy();
    EXPECT_FALSE(none.frozen());
    EXPECT_THAT(none.pids(), IsEmpty());
    EXPECT_THAT([&] { none.freeze(); }, FailsWith("no cgroup"));
    EXPECT_THAT([&] { none.update(limits(R"({"pids": {"limit": 9}})")); }, FailsWith("resources.pids.limit"));
}

TEST(CgroupRecord, KeepsItsFormatAndRefusesPathsOutsideTheHierarchy) {
    const auto load = [](const std::string& text) {
        const Json record = Json::parse(text);
        return Cgroup::from_json(Field(record)).to_json().dump();
    };
    for (const char* text : {R"({"paths":{"":"/sys/fs/cgroup/a/b.scope"},"rootless":true,"unit":"b.scope"})",
                             R"({"paths":{"cpu,cpuacct":"/sys/fs/cgroup/cpu,cpuacct/a"}})"}) {
        EXPECT_EQ(load(text), text);
    }
    for (const char* path : {"/sys/fs/cgroup/pids", "/sys/fs/cgroup/pids/a/..", "/home/a", ""}) {
        EXPECT_THAT([&] { load(format(R"({{"paths":{{"pids":"{}"}}}})", path)); },
                    FailsWith("expected a cgroup"));
    }
}

TEST_F(CgroupTest, AChildJoinsEveryHierarchyWithOrWithoutABirthFolder) {
    Cgroup cgroup = made("a/b");
    const Child born = start_in(cgroup);
    Child moved = spawn({}, [&](Channel& parent) {
        cgroup.enter();
        parent.send(Done{});
        parent.receive<Done>();
        return 0;
    });
    moved.channel.receive<Done>();
    for (const Hierarchy& hierarchy : cgroup.hierarchies()) {
        EXPECT_THAT(split(read_file(hierarchy.path + "/cgroup.procs"), '\n'),
                    testing::UnorderedElementsAre(std::to_string(born.process.pid()),
                                                  std::to_string(moved.process.pid())));
    }
    EXPECT_THAT(reloaded(cgroup).pids(),
                testing::UnorderedElementsAre(born.process.pid(), moved.process.pid()));
    cgroup.signal_all(SIGTERM);
    EXPECT_EQ(born.process.reap(), 128 + SIGTERM);
    EXPECT_EQ(moved.process.reap(), 128 + SIGTERM);
}

TEST_F(CgroupTest, ARelativePathStartsFromTheCallersCgroup) {
    const Cgroup own = made("own");
    in_child([&] {
        own.enter();
        const std::string base = top_path + (host_is_pure_v2() ? "" : "/own");
        for (const char* path : {"", "web", "../../web"}) {
            const Cgroup cgroup = Cgroup::locate({.container_id = "web", .path = path});
            for (const Hierarchy& hierarchy : cgroup.hierarchies()) {
                EXPECT_EQ(hierarchy.path, root_of(hierarchy) + base + "/web");
            }
        }
    });
}

TEST_F(CgroupTest, UpdatesGoUpAndDownAndLeaveTheRestAlone) {
    const Cgroup cgroup =
        reloaded(made("a", R"({"memory": {"limit": 33554432, "swap": 67108864}, "pids": {"limit": 9},
        "cpu": {"quota": 20000, "period": 50000, "burst": 20000, "shares": 1024, "cpus": "0"}})"));
    EXPECT_EQ(read(cgroup, "cpu.shares", "cpu.weight"), host_is_pure_v2() ? "100" : "1024");
    for (const int size : {128 << 20, 16 << 20}) {
        cgroup.update(limits(
            format(R"({{"memory": {{"limit": {0}, "swap": {0}}}, "cpu": {{"quota": {1}, "burst": {1}}}}})",
                   size, size >> 12)));
        EXPECT_EQ(read(cgroup, "memory.limit_in_bytes", "memory.max"), std::to_string(size));
        EXPECT_EQ(read(cgroup, "cpu.cfs_burst_us", "cpu.max.burst"), std::to_string(size >> 12));
    }
    cgroup.update(limits(R"({"cpu": {"period": 10000}})"));
    EXPECT_EQ(read(cgroup, "cpu.cfs_quota_us", "cpu.max"), host_is_pure_v2() ? "4096 10000" : "4096");
    EXPECT_EQ(read(cgroup, "pids.max", "pids.max"), "9");
    EXPECT_EQ(read(cgroup, "cpuset.cpus", "cpuset.cpus"), "0");
}

TEST_F(CgroupTest, AnUpdateThatFailsLeavesEveryLimitAsItWas) {
    const Cgroup cgroup =
        made("a", R"({"memory": {"limit": 33554432, "swap": 33554432}, "cpu": {"quota": 20000}})");
    const auto in_force = [&] {
        return std::vector{read(cgroup, "memory.limit_in_bytes", "memory.max"),
                           read(cgroup, "cpu.cfs_quota_us", "cpu.max"), read(cgroup, "pids.max", "pids.max")};
    };
    const std::vector<std::string> before = in_force();
    oci::Resources wanted = limits(
        R"({"memory": {"limit": 67108864, "swap": 67108864}, "cpu": {"quota": 30000}, "pids": {"limit": 9}})");
    EXPECT_THAT([&] { cgroup.update(wanted, [] { fail("a later step"); }); }, FailsWith("a later step"));
    EXPECT_EQ(in_force(), before);
    wanted.pids_limit = INT32_MAX;
    EXPECT_THAT([&] { cgroup.update(wanted); }, FailsWith("pids.limit"));
    EXPECT_EQ(in_force(), before);
}

TEST_F(CgroupTest, CountsAnOomKillAndReportsUsage) {
    Cgroup cgroup = made("a", R"({"memory": {"limit": 8388608, "swap": 8388608}, "pids": {"limit": 9}})");
    const Child child = start_in(cgroup, [] {
        void* pages = ::mmap(nullptr, 64 << 20, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        return pages != MAP_FAILED ? 0 : 1;
    });
    EXPECT_EQ(cgroup.oom_kills(), 0U);
    EXPECT_EQ(cgroup.stats()["pids"].dump(), R"({"current":1,"limit":9})");
    EXPECT_EQ(finish(child), 128 + SIGKILL);
    EXPECT_EQ(cgroup.oom_kills(), 1U);

    const Json document = Json::parse(cgroup.stats().dump());
    const Field stats(document);
    EXPECT_EQ(stats["memory"]["usage"]["limit"].as<int>(), 8 << 20);
    EXPECT_GT(stats["memory"]["usage"]["max"].as<int>(), 4 << 20);
    EXPECT_GT(stats["memory"]["raw"].members().size(), 10U);
    EXPECT_GT(stats["cpu"]["usage"]["total"].as<std::uint64_t>(), 0U);
    EXPECT_FALSE(stats["cpuset"]["cpus"].items().empty());
}

TEST_F(CgroupTest, DeviceRulesHoldUntilOthersReplaceThem) {
    Cgroup cgroup = made("a", only_null);
    cgroup.update(limits(R"({"pids": {"limit": 9}})"));
    EXPECT_TRUE(can_open(cgroup, "/dev/null", O_RDWR));
    EXPECT_FALSE(can_open(cgroup, "/dev/zero", O_RDONLY));

    cgroup.update(limits(R"({"devices": [{"allow": true, "type": "c", "major": 1},
                                         {"allow": false, "type": "c", "access": "w"}]})"));
    EXPECT_TRUE(can_open(cgroup, "/dev/zero", O_RDONLY));
    EXPECT_FALSE(can_open(cgroup, "/dev/null", O_RDWR));

    cgroup.update(
        limits(R"({"devices": [{"allow": true}, {"allow": false, "type": "c", "major": 1, "minor": 5}]})"));
    EXPECT_TRUE(can_open(cgroup, "/dev/null", O_RDWR));
    EXPECT_FALSE(can_open(cgroup, "/dev/zero", O_RDONLY));
}

TEST_F(CgroupTest, TakesTheThousandDeviceRulesOfALargeHost) {
    oci::Resources resources = limits(only_null);
    for (unsigned number = 0; number < 1000; ++number) {
        resources.devices.push_back(
            {true, number % 2 == 0 ? 'b' : 'c', 100 + number / 7, number, number % 3 == 0 ? "r" : "wm"});
    }
    Cgroup cgroup = located("a");
    cgroup.create(resources);
    EXPECT_TRUE(can_open(cgroup, "/dev/null", O_RDWR));
    EXPECT_FALSE(can_open(cgroup, "/dev/zero", O_RDONLY));
}

TEST_F(CgroupTest, AFrozenContainerStaysSoThroughASignalAndCanBeKilled) {
    Cgroup cgroup = made("a");
    const Child child = start_in(cgroup);
    cgroup.signal_all(SIGCONT);
    EXPECT_FALSE(cgroup.frozen());
    cgroup.freeze();
    cgroup.signal_all(SIGCONT);
    EXPECT_TRUE(cgroup.frozen());
    cgroup.thaw();
    EXPECT_FALSE(cgroup.frozen());
    cgroup.freeze();
    cgroup.signal_all(SIGKILL);
    EXPECT_EQ(child.process.reap(), 128 + SIGKILL);
}

TEST_F(CgroupTest, DestroyEndsNestedFrozenCgroupsAndMayBeRepeated) {
    const Cgroup cgroup = made("a");
    Cgroup nested = made("a/b/c");
    const Child child = start_in(nested);
    nested.freeze();
    EXPECT_THAT(cgroup.pids(), ElementsAre(child.process.pid()));
    cgroup.destroy();
    EXPECT_EQ(child.process.reap(), 128 + SIGKILL);
    for (const Hierarchy& hierarchy : cgroup.hierarchies()) EXPECT_FALSE(exists(hierarchy.path));
    cgroup.destroy();
}

TEST_F(CgroupTest, ExecFollowsAWorkloadThatSplitItsCgroup) {
    if (!host_is_pure_v2()) GTEST_SKIP() << "only v2 keeps processes out of inner cgroups";
    Cgroup cgroup = reloaded(made("a"));
    Cgroup nested = made("a/init");
    const Child init = start_in(nested);
    const Child second = start_in(cgroup);
    EXPECT_EQ(nested.pids().size(), 2U);
    cgroup.destroy();
    init.process.reap();
    second.process.reap();
}

TEST_F(CgroupTest, RefusesAnOccupiedCgroupAndNeverHarmsIt) {
    Cgroup late = located("a");
    Cgroup theirs = made("a/nested");
    const Child child = start_in(theirs, [] { return 7; });
    EXPECT_THAT([&] { located("a"); }, FailsWith("not empty"));
    EXPECT_THAT([&] { late.create({}); }, FailsWith("not empty"));
    late.destroy();
    EXPECT_EQ(finish(child), 7);
}

TEST_F(CgroupTest, RefusesACgroupUnderAFrozenOne) {
    made("a").freeze();
    EXPECT_THAT([&] { made("a/b"); }, FailsWith("is frozen"));
}

TEST_F(CgroupTest, AFailedCreateNamesTheFieldAndLeavesNothing) {
    EXPECT_THAT([&] { made("a/b", R"({"cpu": {"period": 1}})"); },
                FailsWith("linux.resources.cpu.period: write"));
    for (const Hierarchy& hierarchy : top.hierarchies()) EXPECT_FALSE(exists(hierarchy.path));
}

TEST_F(CgroupTest, CreatesRaceWithFailuresAndDestroysUnderOneParent) {
    std::vector<Child> workers;
    for (const char* name : {"a", "b", "c", "d"}) {
        workers.push_back(spawn({}, [&](Channel& parent) {
            for (int round = 0; round < 8; ++round) {
                const std::string path = format("{}/deep/{}", round, name);
                EXPECT_THAT([&] { made(path, R"({"cpu": {"period": 1}})"); }, FailsWith("invalid argument"));
                Cgroup cgroup = made(path, R"({"pids": {"limit": 9}})");
                finish(start_in(cgroup, [] { return 0; }));
                cgroup.destroy();
            }
            parent.send(HasFailure());
            return 0;
        }));
    }
    for (Child& worker : workers) {
        EXPECT_FALSE(worker.channel.receive<bool>());
        worker.process.reap();
    }
}

TEST_F(CgroupTest, RootlessGoesWithoutACgroupUnlessALimitNeedsOne) {
    in_child([&] {
        become_nobody();
        Cgroup cgroup = located("a", true);
        cgroup.create(limits(only_null));
        EXPECT_THAT(reloaded(cgroup).hierarchies(), IsEmpty());
        located("a", true).destroy();
        EXPECT_THAT([&] { located("a", true).create(limits(R"({"pids": {"limit": 9}})")); },
                    FailsWith("linux.resources.pids.limit: the container has no cgroup"));
        EXPECT_THAT([&] { made("a"); }, FailsWith("permission denied"));
    });
}

TEST_F(CgroupTest, RootlessUsesADelegatedCgroup) {
    const Cgroup own = made("own");
    for (const Hierarchy& hierarchy : top.hierarchies()) {
        for (const char* name : {"", "/cgroup.procs"})
            check(::chown((hierarchy.path + name).c_str(), nobody, nobody), "chown");
    }
    in_child([&] {
        own.enter();
        become_nobody();
        Cgroup cgroup = located("a", true);
        oci::Resources resources = limits(only_null);
        resources.pids_limit = 1;
        cgroup.create(resources);
        EXPECT_EQ(finish(start_in(cgroup, [] { return ::fork() < 0 ? errno : 0; })), EAGAIN);
        cgroup.destroy();
    });
}

TEST(WithoutSystemd, AScopeIsRefused) {
    if (exists("/run/systemd/system")) GTEST_SKIP() << "systemd is running";
    EXPECT_THAT([] { Cgroup::locate({.container_id = "web", .systemd = true}, systemd_driver()); },
                FailsWith("systemd is not running"));
}

// These reload systemd, so they keep to the one that test/lab/with-systemd starts. Any user can run them.
class SystemdTest : public testing::Test {
protected:
    void SetUp() override {
        if (!exists("/run/runcell-with-systemd")) GTEST_SKIP() << "needs test/lab/with-systemd";
    }

    Cgroup located() const {
        return Cgroup::locate(
            {.path = "runcell-test.slice:test:" + name, .systemd = true, .rootless = rootless},
            systemd_driver());
    }

    std::string systemctl(const std::string& arguments) const {
        const std::string command = format("systemctl {} {}", rootless ? "--user" : "", arguments);
        // NOLINTNEXTLINE(bugprone-command-processor): the words are the test's own.
        const std::unique_ptr<FILE, int (*)(FILE*)> output(::popen(command.c_str(), "re"), ::pclose);
        return std::string(trim(read_to_end(::fileno(output.get()))));
    }
    std::string show(const char* property) const {
        return systemctl(format("show --value --property {} test-{}.scope", property, name));
    }

    const std::string name = unique_name();
    const bool rootless = ::geteuid() != 0;
};

TEST_F(SystemdTest, LimitsOutlastAReloadAndDestroyEndsTheUnit) {
    Cgroup cgroup = located();
    oci::Resources resources =
        limits(R"({"pids": {"limit": 9}, "cpu": {"quota": 20000, "period": 50000, "shares": 512}})");
    resources.devices = limits(only_null).devices;
    cgroup.create(resources);
    const Child child = start_in(cgroup);
    cgroup.settle();
    EXPECT_THAT(cgroup.pids(), ElementsAre(child.process.pid()));
    EXPECT_THAT(show("ControlGroup"),
                testing::EndsWith(format("/runcell.slice/runcell-test.slice/test-{}.scope", name)));
    EXPECT_EQ(show("Delegate"), "yes");
    EXPECT_THAT([&] { located(); }, FailsWith("not empty"));

    Cgroup later = reloaded(cgroup);
    later.update(limits(R"({"cpu": {"quota": 10000}})"));
    // The lab's kernel has neither controller on v1, and a user's systemd may have no cpuset.
    const bool has_memory = read(later, "memory.limit_in_bytes", "memory.max") != "missing";
    const bool has_cpuset = read(later, "cpuset.cpus", "cpuset.cpus") != "missing";
    if (has_memory) later.update(limits(R"({"memory": {"limit": 33554432}})"));
    if (has_cpuset) later.update(limits(R"({"cpu": {"cpus": "0"}})"));
    systemctl("daemon-reload");
    EXPECT_EQ(read(later, "memory.limit_in_bytes", "memory.max"), has_memory ? "33554432" : "missing");
    EXPECT_EQ(read(later, "pids.max", "pids.max"), "9");
    EXPECT_EQ(read(later, "cpu.shares", "cpu.weight"), host_is_pure_v2() ? "59" : "512");
    EXPECT_EQ(read(later, "cpu.cfs_quota_us", "cpu.max"), host_is_pure_v2() ? "10000 50000" : "10000");
    EXPECT_EQ(read(later, "cpuset.cpus", "cpuset.cpus"), has_cpuset ? "0" : "missing");
    EXPECT_TRUE(can_open(later, "/dev/null", O_RDWR));
    EXPECT_EQ(can_open(later, "/dev/zero", O_RDONLY), rootless);

    later.destroy();
    EXPECT_EQ(child.process.reap(), 128 + SIGKILL);
    EXPECT_EQ(show("ActiveState"), "inactive");
    for (const Hierarchy& hierarchy : cgroup.hierarchies()) EXPECT_FALSE(exists(hierarchy.path));
    later.destroy();
}

TEST_F(SystemdTest, KeepsWhatSystemdWouldRoundOrReset) {
    Cgroup cgroup = located();
    oci::Resources resources = limits(R"({"cpu": {"quota": 12345, "period": 100000}})");
    if (host_is_pure_v2()) resources.unified["memory.oom.group"] = "1";
    cgroup.create(resources);
    cgroup.update(limits(R"({"pids": {"limit": 9}})"));
    EXPECT_EQ(show("CPUQuotaPerSecUSec"), "130ms");
    EXPECT_EQ(read(cgroup, "cpu.cfs_quota_us", "cpu.max"), host_is_pure_v2() ? "12345 100000" : "12345");
    EXPECT_EQ(read(cgroup, "freezer.state", "memory.oom.group"), host_is_pure_v2() ? "1" : "THAWED");
    cgroup.destroy();
}

TEST_F(SystemdTest, AFailedCreateStopsOnlyItsOwnUnit) {
    EXPECT_THAT([&] { located().create(limits(R"({"cpu": {"period": 1}})")); }, FailsWith("cpu.period"));
    EXPECT_EQ(show("ActiveState"), "inactive");

    Cgroup late = located();
    Cgroup first = located();
    first.create({});
    EXPECT_THAT([&] { late.create({}); }, FailsWith("already"));
    late.destroy();
    EXPECT_EQ(show("ActiveState"), "active");
    first.destroy();
}

}  // namespace
}  // namespace runcell::cgroup
