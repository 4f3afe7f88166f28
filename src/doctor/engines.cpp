#include "doctor/engines.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/field.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "container/selinux.h"

namespace runcell::doctor {
namespace {

// A TOML file and those of its folder, less their comments.
std::string settings_in(const std::string& file, const std::string& folder) {
    std::string all = read_if_exists(file).value_or(""), kept;
    if (exists(folder)) {
        for (const std::string& name : list_folder(open_folder(folder)))
            all += '\n' + read_file(join_path(folder, name));
    }
    for (const std::string& line : split(all, '\n')) kept += line.substr(0, line.find('#')) + '\n';
    return kept;
}

// The first quoted path to a runcell that can be run.
std::string find_runcell_in(const std::string& settings, std::string_view cure) {
    std::string missing;
    std::string unquoted = settings;
    std::ranges::replace(unquoted, '\'', '"');
    for (const std::string& word : split(unquoted, '"')) {
        if (!word.starts_with('/') || !word.ends_with("/runcell")) continue;
        if (::access(word.c_str(), X_OK) == 0) return word;
        missing = word;
    }
    if (!missing.empty()) fail("its configuration names {}, which is not there: correct the path", missing);
    fail("its configuration does not name runcell: {}", cure);
}

}  // namespace

std::string probe_docker() {
    constexpr const char* file = "/etc/docker/daemon.json";
    const Json document = exists(file) ? Json::load(file) : Json();
    std::string paths;
    for (const auto& [name, runtime] : Field(document)["runtimes"].members()) {
        const auto path = runtime["path"].or_else<std::string>();
        paths += format("\"{}\"", path.starts_with('/') ? path : find_program(path).value_or("/" + path));
    }
    return find_runcell_in(paths, format("merge contrib/engines/docker.json into {}", file));
}

std::string probe_podman() {
    std::string settings;
    const char* home = std::getenv("HOME");
    for (const std::string& folder : {std::string("/etc"), format("{}/.config", home != nullptr ? home : "")})
        settings +=
            settings_in(folder + "/containers/containers.conf", folder + "/containers/containers.conf.d");
    constexpr std::string_view cure = "copy contrib/engines/podman.conf to /etc/containers/containers.conf.d";
    std::string path = find_runcell_in(settings, cure);
    if (container::selinux::is_enabled() && settings.find("runtime_supports_kvm") == std::string::npos)
        fail("it would give runcell the SELinux label of an ordinary container: {}", cure);
    return path;
}

// Each version of the file ignores the other's tables.
std::string probe_containerd() {
    constexpr const char* file = "/etc/containerd/config.toml";
    std::string settings = settings_in(file, "/etc/containerd/conf.d");
    std::erase(settings, ' ');
    const bool is_v3 = ('\n' + settings).find("\nversion=3") != std::string::npos;
    const std::string cure =
        format("for Kubernetes, merge contrib/engines/containerd{}.toml into {}", is_v3 ? "-v3" : "", file);
    std::string path = find_runcell_in(settings, cure);
    const std::string_view plugin = is_v3 ? "io.containerd.cri.v1.runtime" : "io.containerd.grpc.v1.cri";
    const auto is_our_table = [&](const std::string& line) {
        return line.find(plugin) != std::string::npos && line.find("runtimes.runcell") != std::string::npos;
    };
    if (std::ranges::none_of(split(settings, '\n'), is_our_table))
        fail("runcell is in a table that this version of the file ignores: {}", cure);
    return path;
}

}  // namespace runcell::doctor
