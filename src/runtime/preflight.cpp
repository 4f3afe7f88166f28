#include "runtime/preflight.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "container/selinux.h"

namespace runcell::runtime {
namespace {

void warn_of_lost_ambient(const oci::Capabilities& sets) {
    // For years `runc spec` wrote an ambient set and no inheritable one. Those configs expect nothing of it.
    const std::uint64_t lost =
        sets.inheritable == 0 ? 0 : sets.ambient & ~(sets.permitted & sets.inheritable);
    if (lost == 0) return;
    const std::vector<std::string> names = oci::capability_names();
    for (std::size_t number = 0; number < names.size(); ++number) {
        if ((lost >> number & 1) == 0) continue;
        log::warning(format("can't raise ambient capability {}: it must be both permitted and inheritable",
                            names[number]));
    }
}

// A guest's kernel would take any id. The ranges of a joined namespace need not be given.
void check_mapped(std::string_view field, std::uint32_t id, const std::vector<oci::IdMapping>& ranges) {
    const auto holds_it = [&](const oci::IdMapping& range) {
        return id >= range.container_id && id - range.container_id < range.size;
    };
    if (!ranges.empty() && std::ranges::none_of(ranges, holds_it))
        fail("process.user.{}: {} is not mapped in the user namespace", field, id);
}

void check_label(std::string_view field, const std::string& label) {
    if (label.empty()) return;
    if (label.find('"') != std::string::npos) fail("{}: a label has no quotation mark", field);
    if (!container::selinux::is_enabled()) fail("{}: this host does not run SELinux", field);
}

}  // namespace

void check_process(const oci::Process& process, const oci::IdMappings& ids) {
    check_mapped("uid", process.user.uid, ids.uids);
    check_mapped("gid", process.user.gid, ids.gids);
    for (const gid_t gid : process.user.additional_gids) check_mapped("additionalGids", gid, ids.gids);
    check_label("process.selinuxLabel", process.selinux_label);
    warn_of_lost_ambient(process.capabilities);
    if (process.capabilities.unknown.empty()) return;
    log::warning("process.capabilities: ignoring unknown capabilities: " +
                 join(process.capabilities.unknown, ", "));
}

void check_spec(oci::Spec& spec) {
    check_process(spec.process, spec.namespaces.id_mappings);
    check_label("linux.mountLabel", spec.mount_label);
    container::selinux::label_mounts(spec.mounts, spec.mount_label);
    try {
        open_file(spec.root, O_PATH | O_DIRECTORY);
    } catch (const SystemError& error) {
        fail("root.path: {}; it must be a folder with the container's files", error.what());
    }
    spec.root = real_path(spec.root);
    if (::geteuid() != 0 && !spec.namespaces.has(CLONE_NEWUSER)) {
        fail(
            "linux.namespaces: a rootless container requires a user namespace; "
            "see `runcell spec --rootless`");
    }
}

void strip_root_from_destinations(oci::Spec& spec, Json& config) {
    const auto is_on_host = [&](const oci::Mount& mount) {
        return spec.root != "/" && is_within(parent_path(mount.destination), spec.root);
    };
    if (std::ranges::none_of(spec.mounts, is_on_host)) return;
    std::vector<Json> mounts = config["mounts"].items();
    for (std::size_t index = 0; index < mounts.size(); ++index) {
        oci::Mount& mount = spec.mounts[index];
        if (is_on_host(mount)) mounts[index]["destination"] = mount.destination.erase(0, spec.root.size());
    }
    config["mounts"] = mounts;
}

container::SeccompFilter seccomp_filter_for(const oci::Spec& spec, const Settings& settings) {
    return spec.seccomp ? container::compile_seccomp_cached(*spec.seccomp, settings.vm.cache)
                        : container::SeccompFilter{};
}

}  // namespace runcell::runtime
