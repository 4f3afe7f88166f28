#include "oci/mount.h"

#include <sys/mount.h>

#include <algorithm>

#include "base/error.h"
#include "base/path.h"

namespace runcell::oci {
namespace {

struct FlagOption {
    std::string_view on, off;
    unsigned long flag;
    bool per_mount = false;  // Then it also has a recursive form, with "r" in front.
};

constexpr FlagOption flag_options[] = {
    {"ro", "rw", MS_RDONLY, true},
    {"nosuid", "suid", MS_NOSUID, true},
    {"nodev", "dev", MS_NODEV, true},
    {"noexec", "exec", MS_NOEXEC, true},
    {"noatime", "atime", MS_NOATIME, true},
    {"nodiratime", "diratime", MS_NODIRATIME, true},
    {"relatime", "norelatime", MS_RELATIME, true},
    {"strictatime", "nostrictatime", MS_STRICTATIME, true},
    {"nosymfollow", "symfollow", MS_NOSYMFOLLOW, true},
    {"sync", "async", MS_SYNCHRONOUS},
    {"mand", "nomand", MS_MANDLOCK},
    {"iversion", "noiversion", MS_I_VERSION},
    {"lazytime", "nolazytime", MS_LAZYTIME},
    {"silent", "loud", MS_SILENT},
    {"dirsync", "", MS_DIRSYNC},
    {"remount", "", MS_REMOUNT},
};

constexpr Named<unsigned long> propagations[] = {
    {"private", MS_PRIVATE},       {"rprivate", MS_PRIVATE | MS_REC},
    {"shared", MS_SHARED},         {"rshared", MS_SHARED | MS_REC},
    {"slave", MS_SLAVE},           {"rslave", MS_SLAVE | MS_REC},
    {"unbindable", MS_UNBINDABLE}, {"runbindable", MS_UNBINDABLE | MS_REC},
};

bool apply_flag(FlagChange& change, const FlagOption& known, std::string_view option) {
    if (option != known.on && (known.off.empty() || option != known.off)) return false;
    (option == known.on ? change.set : change.clear) |= known.flag;
    (option == known.on ? change.clear : change.set) &= ~known.flag;
    return true;
}

void apply_option(Mount& mount, std::string_view option) {
    for (const FlagOption& known : flag_options) {
        if (apply_flag(mount.flags, known, option)) return;
        const bool recursive = known.per_mount && option.starts_with('r');
        if (recursive && apply_flag(mount.recursive_flags, known, option.substr(1))) return;
    }
    const auto* propagation = std::ranges::find(propagations, option, &Named<unsigned long>::name);
    if (propagation != std::end(propagations)) {
        mount.propagation.push_back(propagation->value);
    } else if (option == "bind" || option == "rbind") {
        mount.kind = Mount::Kind::bind;
        mount.recursive = mount.recursive || option == "rbind";
    } else if (option == "idmap" || option == "ridmap") {
        mount.id_map = option == "idmap" ? Mount::IdMap::top : Mount::IdMap::recursive;
    } else if (option == "staged") {
        mount.staged = true;
    } else if (option == "tmpcopyup") {
        mount.copy_up = true;
    } else if (option != "defaults" && !option.empty()) {
        mount.data.append(mount.data.empty() ? "" : ",").append(option);
    }
}

// mount(2) drops a bind's data unread. Tools do pass these tmpfs leftovers, which promise nothing
// about a bind; anything else may be a misspelt "ro".
void check_bind_data(const Mount& mount, const Field& options) {
    for (const std::string& option : split(mount.data, ',')) {
        if (option.starts_with("mode=") || option.starts_with("size=")) continue;
        options.reject(format("\"{}\" is not an option of a bind mount", option));
    }
}

IdMapping parse_id_mapping(const Field& field) {
    return {field["containerID"].or_else<std::uint32_t>(), field["hostID"].or_else<std::uint32_t>(),
            field["size"].as<std::uint32_t>()};
}

}  // namespace

Mount parse_mount(const Field& mount, const std::string& bundle) {
    Mount parsed{.origin = mount.path(),
                 .destination = join_path("/", mount["destination"].as<std::string>()),
                 .type = mount["type"].or_else<std::string>(),
                 .source = mount["source"].or_else<std::string>(),
                 .id_mappings = parse_id_mappings(mount)};
    if (parsed.destination == "/") mount["destination"].reject("cannot be the container's root");
    if (parsed.type == "bind") parsed.kind = Mount::Kind::bind;
    for (const std::string& option : mount["options"].list<std::string>()) apply_option(parsed, option);
    if (!parsed.id_mappings.empty() && parsed.id_map == Mount::IdMap::none) parsed.id_map = Mount::IdMap::top;

    const bool remount = (parsed.flags.set & MS_REMOUNT) != 0;
    if (parsed.kind == Mount::Kind::bind) {
        if (parsed.source.empty() && !remount) mount["source"].reject("a bind mount needs one");
        if (!parsed.source.starts_with('/')) parsed.source = join_path(bundle, parsed.source);
        check_bind_data(parsed, mount["options"]);
    } else {
        if (parsed.type.empty() && !remount) mount["type"].reject("is missing, and no option says bind");
        if (parsed.id_map != Mount::IdMap::none) mount.reject("only a bind mount can be id-mapped");
    }
    if (parsed.staged && (parsed.kind != Mount::Kind::bind || remount || parsed.id_map != Mount::IdMap::none))
        mount["options"].reject("staged is for a bind mount that is neither id-mapped nor a remount");
    if (parsed.copy_up && parsed.type != "tmpfs") mount["options"].reject("tmpcopyup is for tmpfs alone");
    return parsed;
}

IdMappings parse_id_mappings(const Field& owner) {
    return {owner["uidMappings"].list(parse_id_mapping), owner["gidMappings"].list(parse_id_mapping)};
}

unsigned long parse_propagation(const Field& name) {
    return name.or_else<std::string>().empty() ? 0 : name.one_of(propagations, "propagation");
}

std::vector<std::string> mount_option_names() {
    std::vector<std::string> names = {"bind", "rbind", "idmap", "ridmap", "tmpcopyup", "staged", "defaults"};
    for (const FlagOption& known : flag_options) {
        for (const std::string_view name : {known.on, known.off}) {
            if (!name.empty()) names.emplace_back(name);
            if (known.per_mount) names.push_back(format("r{}", name));
        }
    }
    for (const auto& propagation : propagations) names.emplace_back(propagation.name);
    std::ranges::sort(names);
    return names;
}

}  // namespace runcell::oci
