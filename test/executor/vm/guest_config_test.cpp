#include "executor/vm/plan/guest_config.h"

#include <sched.h>
#include <sys/mount.h>

#include "test/support/scratch.h"

namespace runcell::executor::vm {
namespace {

// Each SECRET is the host's own business.
constexpr char config_text[] = R"({
    "SECRET": 1, "hostname": "name", "root": {"path": "SECRET", "readonly": true},
    "process": {"args": ["sh"], "env": ["A=b"], "cwd": "/", "apparmorProfile": "SECRET", "SECRET": 1},
    "annotations": {"SECRET": "SECRET"},
    "hooks": {"prestart": [{"path": "/SECRET"}], "createRuntime": [{"path": "/hook", "args": ["SECRET"]}],
              "createContainer": [{"path": "/hook", "env": ["A=SECRET"]}], "poststart": [{"path": "/SECRET"}],
              "poststop": [{"path": "/SECRET"}], "startContainer": [{"path": "/inside"}]},
    "mounts": [{"destination": "/tmp", "type": "tmpfs", "source": "tmpfs", "options": ["size=1m"]},
               {"destination": "/bound", "source": "/SECRET", "options": ["rbind", "ro", "rslave"],
                "uidMappings": [{"hostID": 987654, "size": 1}]},
               {"destination": "/share", "type": "cifs", "source": "//SECRET", "options": ["password=SECRET", "noexec"]},
               {"destination": "/share", "options": ["remount", "password=SECRET", "nosuid"]},
               {"destination": "/sys", "source": "/sys", "options": ["rbind"]}],
    "linux": {"cgroupsPath": "/SECRET", "mountLabel": "SECRET", "sysctl": {"user.max_user_namespaces": "1"},
              "namespaces": [{"type": "network", "path": "/SECRET"}, {"type": "uts"}, {"type": "user"}],
              "uidMappings": [{"hostID": 987654, "size": 1}], "gidMappings": [{"hostID": 987654, "size": 1}],
              "seccomp": {"defaultAction": "SCMP_ACT_ALLOW", "listenerMetadata": "SECRET"},
              "resources": {"memory": {"limit": 1000, "swap": 987654}, "cpu": {"quota": 2000, "cpus": "987"},
                            "network": {"priorities": [{"name": "SECRET"}]},
                            "unified": {"io.max": "SECRET", "pids.max": "5"}}}})";

Json told() {
    const Json config = Json::parse(config_text);
    return config_for_guest(config, oci::parse_spec(config, "/SECRET"));
}

TEST(GuestConfig, HoldsNothingOfTheHosts) {
    for (const char* secret : {"SECRET", "987"}) EXPECT_THAT(told().dump(), Not(testing::HasSubstr(secret)));
}

TEST(GuestConfig, HoldsWhatTheGuestMustHonour) {
    const oci::Spec spec = oci::parse_spec(told(), "/");
    EXPECT_EQ(spec.hostname, "name");
    EXPECT_TRUE(spec.root_read_only);
    EXPECT_THAT(spec.process.env, testing::ElementsAre("A=b"));
    EXPECT_EQ(spec.hooks.start_container.at(0).path, "/inside");
    EXPECT_NE(spec.namespaces.joins(CLONE_NEWNET), nullptr);
    EXPECT_TRUE(spec.namespaces.creates(CLONE_NEWUTS));
    EXPECT_EQ(spec.sysctls.size(), 1U);

    EXPECT_EQ(spec.mounts.at(0).data, "size=1m");
    EXPECT_TRUE(spec.mounts.at(1).recursive);
    EXPECT_EQ(spec.mounts.at(1).flags.set, MS_RDONLY);
    EXPECT_THAT(spec.mounts.at(1).propagation, testing::ElementsAre(MS_SLAVE | MS_REC));
    EXPECT_EQ(spec.mounts.at(2).flags.set, MS_NOEXEC);
    EXPECT_EQ(spec.mounts.at(3).flags.set, MS_REMOUNT | MS_NOSUID);
    EXPECT_EQ(spec.mounts.at(4).source, "/sys");

    EXPECT_EQ(spec.resources.memory.limit, 1000);
    EXPECT_EQ(spec.resources.cpu.quota, 2000);
    EXPECT_THAT(spec.resources.unified, testing::ElementsAre(testing::Pair("pids.max", "5")));
}

}  // namespace
}  // namespace runcell::executor::vm
