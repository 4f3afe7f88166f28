#include "try/config.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "base/path.h"
#include "base/process.h"
#include "container/user_namespace.h"
#include "oci/example.h"
#include "stage/making.h"
#include "try/secrets.h"

namespace runcell::trying {
namespace {

// Any other may be a secret.
bool is_passed_on(std::string_view variable) {
    return std::ranges::any_of(std::array{"TERM=", "COLORTERM=", "NO_COLOR=", "LANG=", "LANGUAGE=", "LC_",
                                          "TZ=", "GIT_AUTHOR_", "GIT_COMMITTER_", "EMAIL="},
                               [&](const char* start) { return variable.starts_with(start); });
}

// Each tool has a variable of its own for whom to trust.
constexpr const char* trust_variables[] = {"AWS_CA_BUNDLE",       "CARGO_HTTP_CAINFO",
                                           "CURL_CA_BUNDLE",      "DENO_CERT",
                                           "GIT_SSL_CAINFO",      "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
                                           "NODE_EXTRA_CA_CERTS", "PIP_CERT",
                                           "REQUESTS_CA_BUNDLE",  "SSL_CERT_FILE"};

// Of several with one name, the last counts.
std::vector<std::string> environment_for(const ConfigPlan& plan) {
    std::vector<std::string> all = {format("PATH={}", system_search_path), "HOME=" + plan.root.home()};
    const auto add = [&](const std::vector<std::string>& more) {
        all.insert(all.end(), more.begin(), more.end());
    };
    add(plan.image_environment);
    add(plan.root.toolchains.environment);
    all.push_back("PWD=" + plan.project.folder);
    std::ranges::copy_if(current_environment(), std::back_inserter(all), is_passed_on);
    if (plan.has_git_identity)
        all.push_back(format("GIT_CONFIG_SYSTEM={}/{}", extras_folder, git_configuration_file));
    for (const char* name : trust_variables) {
        if (!plan.options.secrets.empty())
            all.push_back(format("{}={}/{}", name, extras_folder, authorities_file));
    }
    add(plan.options.environment);
    for (const TrySecret& secret : plan.options.secrets)
        all.push_back(format("{}={}", secret.name, placeholder_for(secret.name)));

    std::set<std::string> names;
    std::vector<std::string> last;
    for (const std::string& variable : std::views::reverse(all)) {
        if (names.insert(variable.substr(0, variable.find('='))).second) last.push_back(variable);
    }
    return {last.rbegin(), last.rend()};
}

void describe_process(Json& process, const ConfigPlan& plan) {
    const Json capabilities = split(
        "CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_KILL CAP_NET_BIND_SERVICE CAP_SETGID CAP_SETUID", ' ');
    const mode_t umask = ::umask(0);
    ::umask(umask);

    process["terminal"] =
        ::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1 && ::isatty(STDERR_FILENO) == 1;
    process["user"]["umask"] = umask;
    process["args"] = plan.options.command;
    process["env"] = environment_for(plan);
    process["cwd"] = plan.project.folder;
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
std::vector<TryMount> binds_of(const TryOptions& options, const Project& project) {
    std::vector<TryMount> binds = project.stages();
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
                project.top);
        }
    }
    std::ranges::sort(binds, {}, &TryMount::destination);
    return binds;
}

// In a VM the kernel's own default would be half of what the guest has when it starts.
Json tmp_mount() {
    struct sysinfo host {};
    check(::sysinfo(&host), "read the size of memory");
    return Json::object(
        {{"destination", "/tmp"},
         {"type", "tmpfs"},
         {"source", "tmpfs"},
         {"options", Json::array({"nosuid", "nodev", "mode=1777",
                                  format("size={}", host.totalram / 4 * host.mem_unit), "nr_inodes=1m"})}});
}

void set_limits(Json& resources, const TryOptions& options) {
    if (options.memory_bytes)
        resources["memory"] =
            Json::object({{"limit", *options.memory_bytes}, {"swap", *options.memory_bytes}});
    if (options.cpu_microseconds)
        resources["cpu"] =
            Json::object({{"quota", *options.cpu_microseconds}, {"period", TryOptions::cpu_period}});
}

}  // namespace

Json make_config(const ConfigPlan& plan) {
    const TryOptions& options = plan.options;
    Json config = container::is_rootless() ? oci::rootless_example_config(0, 0) : oci::example_config();
    describe_process(config["process"], plan);
    config["root"]["readonly"] = false;
    config["hostname"] = hostname;

    Json& section = config["linux"];
    section["uidMappings"] = section["gidMappings"] =
        section["namespaces"] = {};  // The runtime makes the user namespace, for itself too.
    for (const std::string& type :
         split(plan.has_network ? "pid ipc uts mount" : "pid ipc uts mount network", ' '))
        section["namespaces"].push_back(Json::object({{"type", type}}));

    std::vector<Json> mounts = config["mounts"].items();
    std::erase_if(mounts, [](const Json& mount) { return mount.find("type")->text() == "cgroup"; });
    if (!plan.root.keeps_tmp()) mounts.push_back(tmp_mount());
    if (!plan.root.source.empty() && (plan.has_git_identity || !options.secrets.empty()))
        mounts.push_back(bind({plan.root.extras(), extras_folder}));
    if (plan.limits_by_cgroup && (options.memory_bytes || options.cpu_microseconds))
        set_limits(section["resources"], options);

    std::vector<std::string> masked = plan.root.own_folders;
    masked.insert(masked.end(), plan.concealed.begin(), plan.concealed.end());
    for (const TryMount& mount : binds_of(options, plan.project)) {
        if (is_within_any(mount.source, plan.root.own_folders))
            fail("--mount: {} is one of runcell's own folders, which are never exported", mount.source);
        mounts.push_back(bind(mount));
        if (mount.access == TryMount::Access::staged) continue;  // A stage screens them by itself.
        for (const std::string& inside : stage::paths_inside(mount.source, masked)) {
            const std::string path = join_path(mount.destination, inside);
            if (inside != "/" && !is_within(path, plan.project.top)) section["maskedPaths"].push_back(path);
        }
    }
    config["mounts"] = mounts;
    return config;
}

}  // namespace runcell::trying
