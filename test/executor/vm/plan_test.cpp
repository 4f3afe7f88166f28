#include <linux/capability.h>

#include "executor/vm/plan/host_side.h"
#include "test/support/scratch.h"

namespace runcell::executor::vm {
namespace {

using testing::ElementsAre;

oci::Spec spec_with(std::string_view members) {
    return oci::parse_spec(
        Json::parse(format(R"({{"root": {{"path": "/r"}}, "process": {{"args": ["sh"], "cwd": "/"}}, {}}})",
                           members)),
        "/");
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
