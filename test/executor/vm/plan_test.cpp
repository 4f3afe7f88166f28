#include <linux/capability.h>

#include "executor/vm/plan/host_side.h"
#include "executor/vm/plan/sizing.h"
#include "test/support/scratch.h"

namespace runcell::executor::vm {
namespace {

using test::FailsWith;
using testing::ElementsAre;
using Size = std::pair<std::uint64_t, unsigned>;

oci::Spec spec_with(std::string_view members) {
    return oci::parse_spec(
        Json::parse(format(R"({{"root": {{"path": "/r"}}, "process": {{"args": ["sh"], "cwd": "/"}}, {}}})",
                           members)),
        "/");
}

oci::Spec limited_to(std::uint64_t mib, Annotations annotations = {}) {
    oci::Spec spec{.annotations = std::move(annotations)};
    spec.resources.memory.limit = mib * mebibyte;
    return spec;
}

Size size_of(const oci::Spec& spec) {
    const VmSize size = size_for(spec, {});
    return {size.memory_mib, size.cpus};
}

std::int64_t host_limit_mib(const oci::Spec& spec) {
    return host_resources(spec.resources, size_for(spec, {}), Accelerator::kvm).memory.limit.value() >> 20;
}

TEST(VmSize, HoldsTheLimitAndTheGuestsKernel) {
    EXPECT_EQ(size_of({}), Size(2048, 1));
    EXPECT_EQ(size_of(limited_to(63)), Size(128, 1));
    EXPECT_EQ(size_of(limited_to(64)), Size(256, 1));
    EXPECT_EQ(size_of(limited_to(4096)), Size(8192, 1));
}

TEST(VmSize, HasTheProcessorsThatTheLimitsCanUse) {
    EXPECT_EQ(size_of({.resources = {.cpu = {.quota = 250'000}}}).second, 3U);
    EXPECT_EQ(size_of({.resources = {.cpu = {.quota = 250'000, .cpus = "0,5"}}}).second, 2U);
}

TEST(VmSize, OfAPodComesFromItsTotalsWhichLimitNothingOnTheHost) {
    const oci::Spec sandbox{.annotations = {{"io.kubernetes.cri.sandbox-memory", "268435456"}}};
    EXPECT_EQ(size_of(sandbox), Size(512, 1));
    EXPECT_EQ(pod_memory_limit(sandbox), 256 * mebibyte);
    EXPECT_FALSE(host_resources(sandbox.resources, {512, 1}, Accelerator::kvm).memory.limit);
}

TEST(VmSize, AnAnnotationAddsOnlyAFixedAmountToTheHostsLimit) {
    EXPECT_EQ(host_limit_mib(limited_to(32)), 32 + 96 + 4);
    EXPECT_EQ(host_limit_mib(limited_to(32, {{"runcell.memory-mib", "4096"}})), 32 + 96 + 128);
    EXPECT_THAT([] { size_of(limited_to(32, {{"runcell.memory-mib", "4097"}})); }, FailsWith("at most 4096"));
    EXPECT_EQ(host_limit_mib(limited_to(8192, {{"runcell.memory-mib", "16384"}})),
              host_limit_mib(limited_to(8192)));
}

TEST(HostSide, MountsWhatTheGuestCannotAndOnlyMakesRoomForTheRest) {
    const oci::Spec host = host_side_spec(spec_with(R"("mounts": [
        {"destination": "/staged", "source": "/a", "options": ["bind", "staged"]},
        {"destination": "/dev", "type": "tmpfs", "options": ["mode=755"]},
        {"destination": "/dev/pts", "type": "devpts"}],
        "linux": {"maskedPaths": ["/dev/mem", "/etc/shadow"]})"));
    std::vector<std::string> made;
    for (const oci::Mount& mount : host.mounts) {
        EXPECT_EQ(mount.kind, oci::Mount::Kind::mount_point);
        made.push_back(mount.destination);
    }
    EXPECT_THAT(made, ElementsAre("/staged", "/dev"));
    EXPECT_THAT(host.masked_paths, ElementsAre("/etc/shadow"));
}

TEST(HostSide, ABindIsSharedUnlessSomethingCoversAPartOfIt) {
    const oci::Spec spec = spec_with(R"("mounts": [
        {"destination": "/plain", "source": "/a", "type": "bind"},
        {"destination": "/masked", "source": "/a", "type": "bind"},
        {"destination": "/slave", "source": "/a", "options": ["bind", "rslave"]},
        {"destination": "/covered", "source": "/a", "type": "bind"},
        {"destination": "/covered/part", "type": "tmpfs"}], "linux": {"maskedPaths": ["/masked/secret"]})");
    for (auto mount = spec.mounts.begin(); mount != spec.mounts.end(); ++mount)
        EXPECT_EQ(can_be_shared(spec, mount), mount->destination == "/plain") << mount->destination;
}

TEST(HostSide, AProcessThatMayGainPrivilegesCountsAsRoot) {
    oci::Process process{.user = {.uid = 7, .gid = 8}, .capabilities = {.bounding = 1 << CAP_CHOWN}};
    EXPECT_THAT(authority_of(process).uids, ElementsAre(7, 0));
    EXPECT_TRUE(authority_of(process).has(CAP_CHOWN));
    process.no_new_privileges = true;
    EXPECT_THAT(authority_of(process).uids, ElementsAre(7));
    EXPECT_FALSE(authority_of(process).has(CAP_CHOWN));
}

}  // namespace
}  // namespace runcell::executor::vm
