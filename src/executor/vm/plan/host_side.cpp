#include "executor/vm/plan/host_side.h"

#include <sched.h>
#include <sys/mount.h>

#include <algorithm>

#include "base/path.h"
#include "container/guest_spec.h"

namespace runcell::executor::vm {
namespace {

using container::is_mounted_in_guest;
using oci::Mount;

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
            const auto shows_beneath = [&](const Mount& earlier) {
                return earlier.kind == Mount::Kind::bind &&
                       is_within(mount->destination, earlier.destination);
            };
            kept.push_back(std::ranges::any_of(kept, shows_beneath)
                               ? Mount{mount->origin, mount->destination, {}, "tmpfs", "tmpfs", {MS_RDONLY}}
                               : Mount{mount->origin, mount->destination, Mount::Kind::mount_point});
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

}  // namespace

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

bool can_be_shared(const oci::Spec& spec, std::vector<Mount>::const_iterator mount) {
    const auto lies_in_it = [&](const std::string& path) { return is_within(path, mount->destination); };
    const auto overlaps = [&](const Mount& later) {
        return lies_in_it(later.destination) || is_within(mount->destination, later.destination);
    };
    const auto receives_mounts = [](unsigned long flags) { return (flags & (MS_SLAVE | MS_SHARED)) != 0; };
    return mount->kind == Mount::Kind::bind && !mount->staged && !container::is_mounted_in_guest(*mount) &&
           (mount->flags.set & MS_REMOUNT) == 0 && mount->id_map == Mount::IdMap::none &&
           mount->destination != "/" && std::ranges::none_of(mount->propagation, receives_mounts) &&
           std::none_of(mount + 1, spec.mounts.end(), overlaps) &&
           std::ranges::none_of(spec.masked_paths, lies_in_it) &&
           std::ranges::none_of(spec.read_only_paths, lies_in_it);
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
