#include "cli/command.h"
#include "oci/spec.h"

namespace runcell::cli {
namespace {

Json enabled(bool on) {
    return Json::object({{"enabled", on}});
}

int features(const Invocation&) {
    Json namespaces;
    for (const oci::NamespaceKind& kind : oci::namespace_kinds()) namespaces.push_back(kind.name);
    const Json cgroup =
        Json::object({{"v1", true}, {"v2", true}, {"systemd", true}, {"systemdUser", true}, {"rdma", true}});
    const Json section = Json::object({{"namespaces", namespaces},
                                       {"capabilities", oci::capability_names()},
                                       {"cgroup", cgroup},
                                       {"seccomp", oci::seccomp_features()},
                                       {"apparmor", enabled(true)},
                                       {"selinux", enabled(true)},
                                       {"intelRdt", enabled(false)},
                                       {"mountExtensions", Json::object({{"idmap", enabled(true)}})}});
    print(Json::object(
              {{"ociVersionMin", "1.0.0"},
               {"ociVersionMax", oci::spec_version},
               {"hooks",
                split("prestart createRuntime createContainer startContainer poststart poststop", ' ')},
               {"mountOptions", oci::mount_option_names()},
               {"linux", section},
               {"annotations", Json::object({{"runcell.version", RUNCELL_VERSION}})}})
              .pretty());
    return 0;
}

}  // namespace

constexpr Command features_command{"features", "", "show what this runtime supports, as JSON", features, {},
                                   0,          0};

}  // namespace runcell::cli
