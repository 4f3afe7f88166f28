#include "runtime/vm_holder.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "container/cgroup/folders.h"
#include "container/cgroup/systemd.h"
#include "container/selinux.h"
#include "runtime/container.h"
#include "runtime/create.h"

namespace runcell::runtime {
namespace {

constexpr std::string_view prefix = StateFolder::reserved_prefix;

// Beside the container's own cgroup, so that its pod's limits hold.
std::string cgroup_path_for_holder(const std::string& containers_path, bool systemd,
                                   const std::string& holder) {
    const std::string name = holder.substr(prefix.size());
    if (systemd)
        return format("{}:runcell-vm:{}", containers_path.substr(0, containers_path.find(':')), name);
    return format("{}runcell-vm-{}", containers_path.substr(0, containers_path.rfind('/') + 1), name);
}

void copy_limits(const container::Cgroup& from, const container::Cgroup& to) {
    const cgroup::Folders old{from.hierarchies()}, fresh{to.hierarchies()};
    for (const char* file : {"cpu.cfs_period_us", "cpu.cfs_quota_us", "cpu.max", "cpu.shares", "cpu.weight",
                             "cpuset.cpus", "cpuset.mems", "memory.limit_in_bytes",
                             "memory.memsw.limit_in_bytes", "memory.max", "memory.swap.max"}) {
        const std::optional<std::string> value = old.read(file);
        if (value && value != fresh.read(file)) write_setting(join_path(*fresh.holding(file), file), *value);
    }
}

// One that has ended meanwhile needs no moving, and what one has started meanwhile is found in the next
// round.
void move_processes(const container::Cgroup& from, const container::Cgroup& to) {
    for (int round = 0; round < 3; ++round) {
        for (const pid_t pid : from.pids()) {
            try {
                for (const auto& [name, path] : to.hierarchies())
                    write_setting(path + "/cgroup.procs", std::to_string(pid));
            } catch (const SystemError& error) {
                if (error.code() != ESRCH) throw;
            }
        }
    }
}

Json sandbox_config(const Json& members_config, const std::string& cgroup_path) {
    const Field member(members_config);
    Json config = Json::parse(
        R"({"ociVersion": "1.0.0", "root": {"path": "root"}, "process": {"args": ["/proc/self/exe"], "cwd": "/"},
        "mounts": [{"destination": "/proc", "type": "proc"}, {"destination": "/dev", "type": "tmpfs", "options": ["mode=755"]}],
        "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}]}})");
    for (const Field& space : member["linux"]["namespaces"].items()) {
        const auto type = space["type"].as<std::string>();
        if (type == "network" || type == "ipc" || type == "uts" || type == "user")
            config["linux"]["namespaces"].push_back(space.json());
    }
    for (const char* key : {"apparmorProfile", "selinuxLabel"})
        config["process"][key] = member["process"][key].json();
    for (const char* key : {"mountLabel", "uidMappings", "gidMappings"})
        config["linux"][key] = member["linux"][key].json();
    config["annotations"] = member["annotations"].json();
    config["linux"]["cgroupsPath"] = cgroup_path;
    return config;
}

}  // namespace

bool is_vm_holder(std::string_view id) {
    return id.starts_with(prefix);
}

std::string vm_holder_of(const ProcessMark& process) {
    return format("{}{}-{}", prefix, process.pid, process.start_ticks);
}

container::Cgroup move_vm(const container::Cgroup& from, const std::string& containers_path,
                          const std::string& holder) {
    if (from.hierarchies().empty()) return {};
    const Json recorded = from.to_json();
    container::Cgroup to;
    if (recorded.find("unit") != nullptr) {
        const bool rootless = recorded.find("rootless") != nullptr;
        to = container::Cgroup::locate(
            {holder, cgroup_path_for_holder(containers_path, true, holder), true, rootless},
            cgroup::systemd_driver());
    } else {
        // The config's path may be relative to the cgroup of whoever created the container.
        Json beside = recorded;
        for (const auto& [name, own] : from.hierarchies())
            beside["paths"][name] = cgroup_path_for_holder(own, false, holder);
        to = container::Cgroup::from_json(Field(beside));
    }
    to.create({});
    try {
        copy_limits(from, to);
        move_processes(from, to);
    } catch (const std::exception&) {
        to.destroy();
        throw;
    }
    to.settle();
    return to;
}

PodSandbox::PodSandbox(const Settings& settings, const Json& members_config)
    : settings_(settings),
      id_(vm_holder_of(ProcessMark::of(::getpid()))),
      bundle_(absolute_path(format("{}/{}.bundle", settings.root, id_))) {
    const Field section = Field(members_config)["linux"];
    const std::string cgroup_path =
        cgroup_path_for_holder(section["cgroupsPath"].or_else<std::string>(), settings.systemd_cgroup, id_);
    try {
        for (const char* name : {"", "/proc", "/dev"}) {
            make_folders(format("{}/root{}", bundle_, name), 0755);
            container::selinux::label_file(open_folder(format("{}/root{}", bundle_, name)),
                                           section["mountLabel"].or_else<std::string>());
        }
        replace_file("config.json", sandbox_config(members_config, cgroup_path).dump(), open_folder(bundle_));
        // In a child, so that neither its processes nor its streams are the member's.
        within("start the pod's VM", [&] {
            run_in_child([&] {
                Settings unrecorded = settings;
                unrecorded.records_every_run = false;
                create_container(
                    unrecorded,
                    {.id = id_, .bundle = bundle_, .handover = {.detach = true}, .holds_vm = true});
            });
        });
    } catch (const std::exception&) {
        remove_bundle();
        throw;
    }
}

PodSandbox::~PodSandbox() {
    try {
        Container sandbox(settings_, id_);
        const Process stand_in = sandbox.running_process();
        stand_in.signal(SIGKILL);
        stand_in.wait_for_exit();
    } catch (const std::exception& error) {
        log::debug(format("end the pod's first container: {}", error.what()));
    }
    remove_bundle();
}

void PodSandbox::remove_bundle() const noexcept {
    std::error_code ignored;
    std::filesystem::remove_all(bundle_, ignored);
}

}  // namespace runcell::runtime
