// A bundle's config.json as typed values, parsed and checked once. Errors start with the JSON path.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "oci/mount.h"
#include "oci/namespaces.h"
#include "oci/process.h"
#include "oci/resources.h"
#include "oci/seccomp.h"

namespace runcell::oci {

inline constexpr std::string_view spec_version = "1.2.1";

struct Hook {
    std::string origin;  // "prestart hook #0", for errors.
    std::string path;
    std::vector<std::string> args;
    std::vector<std::string> env;
    std::optional<std::chrono::seconds> timeout;
};

struct Hooks {
    std::vector<Hook> prestart, create_runtime, create_container, start_container, poststart, poststop;
};

struct Device {
    std::string origin;
    std::string path;
    mode_t type = 0;  // S_IFCHR, S_IFBLK or S_IFIFO.
    std::uint32_t major = 0, minor = 0;
    mode_t permissions = 0666;
    uid_t uid = 0;
    gid_t gid = 0;
};

struct Sysctl {
    std::string name;
    std::string file;  // Under /proc/sys.
    std::string value;
    int namespace_flag = 0;  // The kind of namespace that holds it.
};

struct MemoryPolicy {
    int mode = 0;  // MPOL_*, with its MPOL_F_* flags.
    std::vector<unsigned> nodes;
};

struct Spec {
    std::string version;
    Process process;
    std::string root;  // Absolute.
    bool root_read_only = false;
    std::string hostname;
    std::string domainname;
    std::vector<Mount> mounts;
    Hooks hooks;
    std::map<std::string, std::string> annotations;

    Namespaces namespaces;
    std::vector<Device> devices;
    std::vector<Sysctl> sysctls;
    Resources resources;
    std::string cgroups_path;
    std::optional<Seccomp> seccomp;
    SeccompListener seccomp_listener;
    unsigned long root_propagation = 0;
    std::vector<std::string> masked_paths;
    std::vector<std::string> read_only_paths;
    std::string mount_label;
    std::optional<unsigned long> personality;
    std::optional<MemoryPolicy> memory_policy;
};

// `bundle` is absolute; relative paths in the config start there.
Spec parse_spec(const Json& config, const std::string& bundle);

}  // namespace runcell::oci
