#include "try/config.h"

#include <unistd.h>

#include <algorithm>

#include "base/path.h"
#include "base/process.h"
#include "container/user_namespace.h"
#include "oci/example.h"
#include "stage/making.h"

namespace runcell::trying {
namespace {

// Any other may be a secret.
bool is_passed_on(std::string_view variable) {
    return std::ranges::any_of(
        std::array{"TERM=", "COLORTERM=", "NO_COLOR=", "LANG=", "LANGUAGE=", "LC_", "TZ="},
        [&](const char* start) { return variable.starts_with(start); });
}

void describe_process(Json& process, const TryOptions& options, const std::string& folder) {
    std::vector<std::string> environment = {
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "PWD=" + folder};
    std::ranges::copy_if(current_environment(), std::back_inserter(environment), is_passed_on);
    environment.insert(environment.end(), options.environment.begin(), options.environment.end());
    const Json capabilities = split(
        "CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_KILL CAP_NET_BIND_SERVICE CAP_SETGID CAP_SETUID", ' ');
    const mode_t umask = ::umask(0);
    ::umask(umask);

    process["terminal"] =
        ::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1 && ::isatty(STDERR_FILENO) == 1;
    process["user"]["umask"] = umask;
    process["args"] = options.command;
    process["env"] = environment;
    process["cwd"] = folder;
    process["capabilities"] =
        Json::object({{"bounding", capabilities}, {"effective", capabilities}, {"permitted", capabilities}});
    process["rlimits"] = {};
    process["runcellInit"] = true;
}

Json bind(const TryMount& mount) {
    using Access = TryMount::Access;
    const char* access = mount.access == Access::read    ? "rro"
                         : mount.access == Access::write ? "rw"
                                                         : "staged";
    return Json::object({{"destination", mount.destination},
                         {"source", mount.source},
                         {"options", Json::array({"rbind", "rnosuid", "rnodev", access})}});
}

// With the current folder, in an order in which none covers another.
std::vector<TryMount> binds_of(const TryOptions& options, const std::string& folder) {
    const TryMount current{folder, folder, TryMount::Access::staged};
    std::vector<TryMount> binds{current};
    for (const TryMount& mount : options.mounts) {
        if (mount.destination == "/") fail("--mount: {} cannot be the root: use --rootfs", mount.source);
        const auto rival = std::ranges::find(binds, mount.destination, &TryMount::destination);
        if (rival == binds.end()) {
            binds.push_back(mount);
        } else if (rival->source != mount.source || rival->access != mount.access) {
            if (rival != binds.begin()) fail("--mount: {} is given twice, in two ways", mount.destination);
            fail(
                "--mount: {} is the current folder, which is always staged: keep its changes with `runcell "
                "stage apply`, or mount at another path, as in --mount .:/direct:rw",
                folder);
        }
    }
    std::ranges::sort(binds, {}, &TryMount::destination);
    return binds;
}

}  // namespace

Json make_config(const TryOptions& options, const std::string& folder, const std::vector<std::string>& hidden,
                 bool network) {
    Json config = container::is_rootless() ? oci::rootless_example_config(0, 0) : oci::example_config();
    describe_process(config["process"], options, folder);
    config["root"]["readonly"] = false;
    config["hostname"] = hostname;

    Json& section = config["linux"];
    section["uidMappings"] = section["gidMappings"] =
        section["namespaces"] = {};  // The runtime makes the user namespace, for itself too.
    for (const std::string& type : split(network ? "pid ipc uts mount" : "pid ipc uts mount network", ' '))
        section["namespaces"].push_back(Json::object({{"type", type}}));

    std::vector<Json> mounts = config["mounts"].items();
    std::erase_if(mounts, [](const Json& mount) { return mount.find("type")->text() == "cgroup"; });
    mounts.push_back(Json::object({{"destination", "/tmp"},
                                   {"type", "tmpfs"},
                                   {"source", "tmpfs"},
                                   {"options", Json::array({"nosuid", "nodev", "mode=1777"})}}));

    for (const TryMount& mount : binds_of(options, folder)) {
        const auto holds_it = [&](const std::string& own) { return is_within(mount.source, own); };
        if (std::ranges::any_of(hidden, holds_it))
            fail("--mount: {} is one of runcell's own folders, which are never exported", mount.source);
        mounts.push_back(bind(mount));
        if (mount.access == TryMount::Access::staged) continue;  // A stage screens them by itself.
        for (const std::string& inside : stage::paths_inside(mount.source, hidden)) {
            const std::string path = join_path(mount.destination, inside);
            if (!is_within(path, folder)) section["maskedPaths"].push_back(path);
        }
    }
    config["mounts"] = mounts;
    return config;
}

}  // namespace runcell::trying
