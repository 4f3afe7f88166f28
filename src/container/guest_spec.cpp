#include "container/guest_spec.h"

#include <sched.h>
#include <sys/mount.h>

#include <algorithm>

#include "base/path.h"
#include "container/devices.h"

namespace runcell::container {
namespace {

using oci::Mount;

// A bind of the host's /sys or /proc is how a config asks for one where it may not mount its own.
bool stands_for_kernel_mount(const Mount& mount) {
    return mount.kind == Mount::Kind::bind && mount.source == mount.destination &&
           (mount.source == "/sys" || mount.source == "/proc" || mount.source == "/sys/fs/cgroup");
}

// An ordinary user's engine cannot make a device, and binds the host's instead.
bool is_guests_device(const Mount& mount) {
    return mount.kind == Mount::Kind::bind &&
           (std::ranges::count(standard_devices(), mount.source, &oci::Device::path) > 0 ||
            std::ranges::count(optional_devices(), mount.source, &oci::Device::path) > 0);
}

// Such an engine gives no device rules either, and under runc all that it binds can be used.
void allow_bound_devices(oci::Spec& spec) {
    if (!spec.resources.devices.empty()) return;
    for (const oci::Device& device : optional_devices()) {
        if (std::ranges::count(spec.mounts, device.path, &Mount::source) > 0)
            spec.resources.devices.push_back({true, 'c', device.major, device.minor});
    }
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
    if (mount.kind == Mount::Kind::bind) return stands_for_kernel_mount(mount) || is_guests_device(mount);
    return (mount.flags.set & MS_REMOUNT) != 0 || std::ranges::count(types, mount.type) > 0;
}

bool is_limited_in_guest(std::string_view key) {
    return key.starts_with("pids.") || key == "memory.max" || key == "memory.high" ||
           key == "memory.oom.group";
}

oci::Spec guest_spec(oci::Spec spec, const std::string& root) {
    spec.root = root;
    allow_bound_devices(spec);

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

}  // namespace runcell::container
