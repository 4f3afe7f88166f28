#include "executor/vm/plan/guest_config.h"

#include <sched.h>
#include <sys/mount.h>

#include "container/guest_spec.h"
#include "executor/vm/plan/guest_devices.h"

namespace runcell::executor::vm {
namespace {

using Keys = std::initializer_list<const char*>;

Json pick(const Field& from, Keys keys) {
    Json picked = Json::object();
    for (const char* key : keys) {
        if (const Field value = from[key]) picked.add(key, value.json());
    }
    return picked;
}

// Of a mount that the host makes, the guest needs the place and the flags. The source names a path on the
// host, and a file system's own options can hold its password.
Json host_mount_for_guest(const Field& mount) {
    static const std::vector<std::string> known = oci::mount_option_names();
    std::vector<std::string> options = mount["options"].list<std::string>();
    std::erase_if(options, [](const std::string& option) {
        return !std::ranges::binary_search(known, option) || option == "tmpcopyup" || option == "staged";
    });
    // With any flag at all, it inherits none from the mount that it lies in.
    options.insert(options.begin(), "suid");
    return Json::object({{"destination", mount["destination"].json()},
                         {"type", "bind"},
                         {"source", "/"},
                         {"options", options}});
}

Json mounts_for_guest(const Field& listed, const std::vector<oci::Mount>& mounts) {
    Json result = Json::array();
    std::map<std::string, bool> is_guests;  // By destination, of the topmost mount so far.
    auto mount = mounts.begin();
    for (const Field& item : listed.items()) {
        if ((mount->flags.set & MS_REMOUNT) == 0)
            is_guests[mount->destination] = container::is_mounted_in_guest(*mount);
        result.push_back(is_guests[mount->destination]
                             ? pick(item, {"destination", "type", "source", "options"})
                             : host_mount_for_guest(item));
        ++mount;
    }
    return result;
}

Json devices_for_guest(const Field& listed, const oci::Spec& spec) {
    Json result = Json::array();
    const bool asks_for_all = asks_for_all_devices(spec);
    auto device = spec.devices.begin();
    for (const Field& item : listed.items()) {
        if (exists_in_guest(*device++, asks_for_all)) result.push_back(item.json());
    }
    return result;
}

// Which of them are joined matters to the guest, but not by what path. The host's side maps the users.
Json namespaces_for_guest(const oci::Namespaces& namespaces) {
    Json result = Json::array();
    for (const oci::NamespaceKind& kind : oci::namespace_kinds()) {
        if (!namespaces.has(kind.flag)) continue;
        const bool joined = !namespaces.creates(kind.flag) || kind.flag == CLONE_NEWUSER;
        result.push_back(Json::object({{"type", kind.name}, {"path", joined ? "/" : ""}}));
    }
    return result;
}

}  // namespace

Json process_for_guest(const Json& process) {
    return pick(Field(process),
                {"terminal", "consoleSize", "user", "args", "env", "cwd", "capabilities", "rlimits",
                 "noNewPrivileges", "oomScoreAdj", "scheduler", "ioPriority", "runcellInit"});
}

Json resources_for_guest(const Json& resources) {
    const Field all(resources);
    Json limits = pick(all, {"devices", "pids"});
    limits.add("memory", pick(all["memory"], {"limit", "reservation", "checkBeforeUpdate"}));
    // Processor time is limited on the host as well; in the guest it is for programs to read.
    limits.add("cpu", pick(all["cpu"], {"shares", "quota", "burst", "period"}));
    for (const auto& [key, value] : all["unified"].members()) {
        if (container::is_limited_in_guest(key)) limits["unified"].add(key, value.json());
    }
    return limits;
}

Json config_for_guest(const Json& config, const oci::Spec& spec) {
    const Field all(config);
    Json linux_section = pick(all["linux"], {"timeOffsets", "sysctl", "rootfsPropagation", "maskedPaths",
                                             "readonlyPaths", "personality"});
    linux_section.add("devices", devices_for_guest(all["linux"]["devices"], spec));
    linux_section.add("namespaces", namespaces_for_guest(spec.namespaces));
    linux_section.add("resources", resources_for_guest(all["linux"]["resources"].json()));

    Json result = pick(all, {"hostname", "domainname"});
    result.add("process", process_for_guest(all["process"].json()));
    result.add("root", Json::object({{"path", "/"}, {"readonly", spec.root_read_only}}));
    result.add("mounts", mounts_for_guest(all["mounts"], spec.mounts));
    result.add("hooks", pick(all["hooks"], {"startContainer"}));
    result.add("linux", std::move(linux_section));
    return result;
}

}  // namespace runcell::executor::vm
