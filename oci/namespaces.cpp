#include "oci/namespaces.h"

#include <sched.h>

#include <algorithm>

#include "base/error.h"

namespace runcell::oci {
namespace {

constexpr NamespaceKind kinds[] = {
    {"cgroup", "cgroup", CLONE_NEWCGROUP}, {"ipc", "ipc", CLONE_NEWIPC},    {"network", "net", CLONE_NEWNET},
    {"pid", "pid", CLONE_NEWPID},          {"time", "time", CLONE_NEWTIME}, {"user", "user", CLONE_NEWUSER},
    {"uts", "uts", CLONE_NEWUTS},          {"mount", "mnt", CLONE_NEWNS},
};

void add_namespace(Namespaces& namespaces, const Field& field) {
    const auto name = field["type"].as<std::string>();
    const auto* kind = std::ranges::find(kinds, name, &NamespaceKind::name);
    if (kind == std::end(kinds)) field["type"].reject(format("unknown namespace \"{}\"", name));
    if (namespaces.has(kind->flag)) field["type"].reject(name + " is listed twice");
    const auto path = field["path"].or_else<std::string>();
    if (path.empty()) {
        namespaces.created |= kind->flag;
    } else {
        if (!path.starts_with('/')) field["path"].reject("must be an absolute path");
        namespaces.joined.push_back({kind->flag, path});
    }
}

}  // namespace

std::span<const NamespaceKind> namespace_kinds() {
    return kinds;
}

const NamespaceKind& namespace_kind(int flag) {
    return *std::ranges::find(kinds, flag, &NamespaceKind::flag);
}

const JoinedNamespace* Namespaces::joins(int flag) const {
    const auto found = std::ranges::find(joined, flag, &JoinedNamespace::flag);
    return found == joined.end() ? nullptr : &*found;
}

Namespaces parse_namespaces(const Field& linux_section) {
    Namespaces parsed{.id_mappings = parse_id_mappings(linux_section)};
    for (const Field& field : linux_section["namespaces"].items()) add_namespace(parsed, field);

    const IdMappings& ids = parsed.id_mappings;
    if (!ids.empty() && !parsed.has(CLONE_NEWUSER)) {
        linux_section[ids.uids.empty() ? "gidMappings" : "uidMappings"].reject("needs a user namespace");
    }
    if (parsed.creates(CLONE_NEWUSER) && (ids.uids.empty() || ids.gids.empty())) {
        linux_section[ids.uids.empty() ? "uidMappings" : "gidMappings"].reject(
            "a new user namespace needs some");
    }
    for (const auto& [clock, offset] : linux_section["timeOffsets"].members()) {
        if (!parsed.creates(CLONE_NEWTIME)) offset.reject("needs a new time namespace");
        if (clock != "monotonic" && clock != "boottime") offset.reject("expected monotonic or boottime");
        parsed.time_offsets.push_back(
            {clock, offset["secs"].or_else<std::int64_t>(), offset["nanosecs"].or_else<std::uint32_t>()});
    }
    return parsed;
}

}  // namespace runcell::oci
