#include "executor/vm/host_side.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"
#include "container/devices.h"
#include "container/namespaces.h"
#include "fs/mount.h"
#include "protocol/division.h"

namespace runcell::executor::vm {
namespace {

using oci::Mount;
using protocol::is_mounted_in_guest;

// The guest's kernel has these itself, so a node of the same number means what the config meant.
bool exists_in_guest(const oci::Device& device) {
    constexpr std::pair<std::uint32_t, std::uint32_t> also[] = {{1, 11}, {5, 2}, {10, 200}, {10, 229}};
    const auto same = [&](const oci::Device& known) {
        return known.major == device.major && known.minor == device.minor;
    };
    if (device.type != S_IFCHR) return device.type == S_IFIFO;
    return std::ranges::any_of(container::standard_devices(), same) ||
           std::ranges::count(also, std::pair(device.major, device.minor)) > 0;
}

void check_source(const Mount& mount) {
    if (mount.kind != Mount::Kind::bind || is_mounted_in_guest(mount)) return;
    // One that is missing may be made by an earlier mount; if not, the mount itself will say so.
    const Fd source(::open(mount.source.c_str(), O_PATH | O_CLOEXEC));
    if (!source) return;
    if (fs::backing_of(source) == fs::Backing::sealed || mount.source == "/dev") {
        fail("{}: {} belongs to the host's kernel, which a VM does not share", mount.origin, mount.source);
    }
    if (const mode_t mode = status_of(source).st_mode; !S_ISDIR(mode) && !S_ISREG(mode) && !S_ISSOCK(mode)) {
        fail("{}: {} is a device or FIFO, which cannot cross into a VM", mount.origin, mount.source);
    }
}

void check_namespaces(const oci::Namespaces& namespaces, bool joins_vm) {
    for (const int flag : {CLONE_NEWPID, CLONE_NEWIPC, CLONE_NEWNS}) {
        if (namespaces.creates(flag)) continue;
        const std::string_view name = oci::namespace_kind(flag).name;
        const oci::JoinedNamespace* joined = namespaces.joins(flag);
        if (joined == nullptr || within(format("join the {} namespace", name),
                                        [&] { return container::is_own_namespace(*joined); }))
            fail("linux.namespaces: a VM cannot share its {} namespace with the host", name);
        if (flag == CLONE_NEWNS) fail("linux.namespaces: a VM cannot join a mount namespace");
        if (!joins_vm) {
            fail(
                "linux.namespaces: a VM cannot share its {} namespace with a process outside it; containers "
                "share a VM if they share a network namespace",
                name);
        }
    }
    if (namespaces.joins(CLONE_NEWTIME) != nullptr)
        fail("linux.namespaces: a VM cannot join a time namespace");
}

// Without a mode of its own a tmpfs takes that of the folder it covers, and 1777 if there was none.
// The guest always finds a folder, so the host's must have the right mode already.
bool inherits_mode(const Mount& mount) {
    return mount.type == "tmpfs" && ("," + mount.data).find(",mode=") == std::string::npos;
}

// For a mount that the guest makes, the host needs only the mount point. But a later mount of the
// host's may lie below it, and must then not make its own mount point in the image.
std::vector<Mount> host_side_mounts(const std::vector<Mount>& mounts, std::vector<std::string>& guest_only) {
    std::vector<Mount> kept;
    for (auto mount = mounts.begin(); mount != mounts.end(); ++mount) {
        const auto holds_it = [&](const std::string& folder) {
            return is_within(mount->destination, folder);
        };
        const auto lies_below = [&](const Mount& later) {
            return !is_mounted_in_guest(later) &&
                   (mount->type == "tmpfs" || is_within(later.destination, mount->destination));
        };
        const bool remount = (mount->flags.set & MS_REMOUNT) != 0;
        const bool in_guest = is_mounted_in_guest(*mount);
        const bool bind = mount->kind == Mount::Kind::bind;
        if (in_guest && (std::ranges::any_of(guest_only, holds_it) || (remount && !bind))) continue;
        if (mount->staged) {  // The monitor serves it apart, and the export must not lead to its source.
            guest_only.push_back(mount->destination);
            kept.push_back({mount->origin, mount->destination, Mount::Kind::mount_point});
        } else if (!in_guest || remount || (bind && mount->source.starts_with("/dev/"))) {
            kept.push_back(*mount);
        } else if (inherits_mode(*mount) || std::any_of(mount + 1, mounts.end(), lies_below)) {
            kept.push_back(mount->type == "tmpfs"
                               ? *mount
                               : Mount{mount->origin, mount->destination, {}, "tmpfs", "tmpfs"});
        } else {
            guest_only.push_back(mount->destination);
            // Engines list a container's processes through its /proc. Nothing else is shown there.
            const bool proc = mount->type == "proc";
            kept.push_back({.origin = mount->origin,
                            .destination = mount->destination,
                            .kind = proc ? Mount::Kind::file_system : Mount::Kind::mount_point,
                            .type = mount->type,
                            .source = mount->source,
                            .flags = {MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC},
                            .data = "subset=pid"});
        }
    }
    return kept;
}

// What the host's side keeps of a source's options, by the rules of container/mounts.cpp.
std::vector<std::string_view> inherited_options(const Mount& mount, const oci::Namespaces& namespaces) {
    struct statfs source {};
    if (mount.kind != Mount::Kind::bind || ::statfs(mount.source.c_str(), &source) < 0) return {};
    std::vector<std::string_view> options;
    const auto inherit = [&](std::initializer_list<Named<long>> flags) {
        for (const auto& [option, flag] : flags) {
            if ((source.f_flags & flag) != 0) options.push_back(option);
        }
    };
    constexpr long no_symlinks = 0x2000;  // ST_NOSYMFOLLOW, which the C library lacks.
    if (mount.flags.empty()) inherit({{"nosymfollow", no_symlinks}});
    if (mount.flags.empty() || namespaces.has(CLONE_NEWUSER)) {
        inherit({{"ro", ST_RDONLY}, {"nosuid", ST_NOSUID}, {"nodev", ST_NODEV}, {"noexec", ST_NOEXEC}});
    }
    if ((mount.flags.set & (MS_NOATIME | MS_NODIRATIME | MS_RELATIME | MS_STRICTATIME)) == 0) {
        inherit({{"noatime", ST_NOATIME}, {"nodiratime", ST_NODIRATIME}});
        if ((source.f_flags & (ST_NOATIME | ST_RELATIME)) == 0) options.emplace_back("strictatime");
    }
    return options;
}

}  // namespace

void check_suits_vm(const oci::Spec& spec, bool joins_vm) {
    check_namespaces(spec.namespaces, joins_vm);
    for (const oci::Device& device : spec.devices) {
        if (!exists_in_guest(device))
            fail("{}: {} is a device of the host's, which a VM does not have", device.origin, device.path);
    }
    for (const Mount& mount : spec.mounts) check_source(mount);
    if (!spec.seccomp_listener.path.empty())
        fail("linux.seccomp.listenerPath: notifications cannot leave a VM");
    if (spec.memory_policy) fail("linux.memoryPolicy: the host's memory nodes are not a VM's");
    if (spec.resources.memory.disable_oom_killer) {
        fail("linux.resources.memory.disableOOMKiller: the guest's cgroup v2 cannot do that");
    }
}

oci::Spec host_side_spec(oci::Spec spec) {
    std::vector<std::string> guest_only;
    spec.mounts = host_side_mounts(spec.mounts, guest_only);
    const auto is_guests = [&](const std::string& path) {
        return std::ranges::any_of(guest_only,
                                   [&](const std::string& folder) { return is_within(path, folder); });
    };
    std::erase_if(spec.masked_paths, is_guests);
    std::erase_if(spec.read_only_paths, is_guests);
    if (is_guests(clean_path(spec.process.cwd))) spec.process.cwd = "/";
    if (!is_guests("/dev")) spec.mounts.push_back({"/dev", "/dev", Mount::Kind::mount_point});

    spec.process.rlimits.clear();
    std::erase_if(spec.sysctls,
                  [](const oci::Sysctl& sysctl) { return sysctl.namespace_flag != CLONE_NEWUTS; });
    spec.namespaces.created &= ~(CLONE_NEWTIME | CLONE_NEWCGROUP);
    spec.namespaces.time_offsets.clear();
    return spec;
}

Fd show_processes_to_podman(const oci::Spec& spec, const Fd& proc) {
    const auto manager = spec.annotations.find("io.container.manager");
    if (manager == spec.annotations.end() || manager->second != "libpod") return {};
    if (std::ranges::count(spec.mounts, "/proc", &Mount::destination) == 0) return {};
    Fd exported = open_file("self/ns/mnt", O_RDONLY, 0, proc.get());
    check(::unshare(CLONE_NEWNS), "copy the mount namespace");
    check(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "detach the copy from the export");
    // A user namespace may not mount one here. `podman top` then says that there is none.
    if (::mount("proc", "/proc", "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) < 0 &&
        errno != EPERM)
        throw SystemError(errno, "mount /proc for Podman");
    return exported;
}

Json with_inherited_options(Json config, const oci::Spec& spec) {
    std::vector<Json> mounts = config["mounts"].items();
    for (std::size_t index = 0; index < mounts.size(); ++index) {
        for (const std::string_view option : inherited_options(spec.mounts.at(index), spec.namespaces)) {
            mounts[index]["options"].push_back(option);
        }
    }
    config["mounts"] = mounts;
    return config;
}

fs::Authority authority_of(const oci::Process& process) {
    fs::Authority authority{.uids = {process.user.uid}, .gids = process.user.additional_gids};
    authority.gids.push_back(process.user.gid);
    const oci::Capabilities& sets = process.capabilities;
    authority.capabilities = sets.permitted;
    if (!process.no_new_privileges) {
        // It may run a setuid-root program from the image, and so gain all that its bounds allow.
        authority.capabilities |= sets.bounding | sets.inheritable;
        authority.uids.push_back(0);
        authority.gids.push_back(0);
    }
    return authority;
}

}  // namespace runcell::executor::vm
