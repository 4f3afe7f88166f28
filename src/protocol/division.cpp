#include "protocol/division.h"

#include <sched.h>
#include <sys/mount.h>

#include <algorithm>

#include "base/path.h"
#include "container/devices.h"

namespace runcell::protocol {
namespace {

using oci::Mount;

// A bind of the host's /sys or /proc is how a config asks for one where it may not mount its own.
bool stands_for_kernel_mount(const Mount& mount) {
    return mount.kind == Mount::Kind::bind && mount.source == mount.destination &&
           (mount.source == "/sys" || mount.source == "/proc" || mount.source == "/sys/fs/cgroup");
}

bool is_standard_device(const Mount& mount) {
    return mount.kind == Mount::Kind::bind &&
           std::ranges::count(container::standard_devices(), mount.source, &oci::Device::path) > 0;
}

Mount guest_mount(Mount mount, const std::string& root) {
    if (stands_for_kernel_mount(mount)) {
        mount.kind = Mount::Kind::file_system;
        mount.type = mount.source == "/sys" ? "sysfs" : file_name(mount.source);
        mount.data.clear();
    } else if (!is_mounted_in_guest(mount)) {
        if (mount.kind != Mount::Kind::bind) mount.data.clear();
        mount.kind = Mount::Kind::bind;
        mount.source = mount.destination;
        mount.source_root = root;
        mount.id_map = Mount::IdMap::none;
    }
    return mount;
}

}  // namespace

bool is_mounted_in_guest(const Mount& mount) {
    constexpr std::string_view types[] = {"binfmt_misc", "bpf",        "cgroup",    "cgroup2", "debugfs",
                                          "devpts",      "devtmpfs",   "hugetlbfs", "mqueue",  "proc",
                                          "ramfs",       "securityfs", "sysfs",     "tmpfs",   "tracefs"};
    if (mount.kind == Mount::Kind::bind) return stands_for_kernel_mount(mount) || is_standard_device(mount);
    return (mount.flags.set & MS_REMOUNT) != 0 || std::ranges::count(types, mount.type) > 0;
}

bool is_limited_in_guest(std::string_view key) {
    return key.starts_with("pids.") || key == "memory.max" || key == "memory.high" ||
           key == "memory.oom.group";
}

oci::Resources guest_resources(const oci::Resources& resources) {
    // Processor time is limited on the host as well; here it is for programs to read.
    oci::Resources limits{.devices = resources.devices,
                          .memory = {.limit = resources.memory.limit,
                                     .reservation = resources.memory.reservation,
                                     .check_before_update = resources.memory.check_before_update},
                          .cpu = {.shares = resources.cpu.shares,
                                  .quota = resources.cpu.quota,
                                  .burst = resources.cpu.burst,
                                  .period = resources.cpu.period},
                          .pids_limit = resources.pids_limit};
    for (const auto& [key, value] : resources.unified) {
        if (is_limited_in_guest(key)) limits.unified[key] = value;
    }
    return limits;
}

oci::Process guest_process(oci::Process process) {
    process.apparmor_profile.clear();
    process.initial_cpus.clear();
    process.final_cpus.clear();
    return process;
}

oci::Spec guest_spec(oci::Spec spec, const std::string& root) {
    spec.root = root;
    spec.process = guest_process(std::move(spec.process));
    spec.hooks = {.start_container = std::move(spec.hooks.start_container)};
    spec.resources = guest_resources(spec.resources);

    // The VM is the container's network and user namespace: the host's side maps its users.
    oci::Namespaces& namespaces = spec.namespaces;
    const int optional =
        (namespaces.has(CLONE_NEWCGROUP) ? CLONE_NEWCGROUP : 0) | (namespaces.created & CLONE_NEWTIME);
    namespaces = {.created = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | optional,
                  .time_offsets = namespaces.time_offsets};

    std::vector<Mount> mounts;
    for (auto mount = spec.mounts.begin(); mount != spec.mounts.end(); ++mount) {
        // The export shows only the topmost mount, so one that is covered has nothing to bind.
        const auto covers = [&](const Mount& later) {
            return (later.flags.set & MS_REMOUNT) == 0 && is_within(mount->destination, later.destination);
        };
        if (!is_mounted_in_guest(*mount) && std::any_of(mount + 1, spec.mounts.end(), covers)) continue;
        mounts.push_back(guest_mount(*mount, root));
    }
    spec.mounts = std::move(mounts);
    return spec;
}

}  // namespace runcell::protocol
