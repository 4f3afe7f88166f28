#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/field.h"
#include "oci/mount.h"

namespace runcell::oci {

struct NamespaceKind {
    std::string_view name;  // In a config.
    std::string_view file;  // Under /proc/PID/ns.
    int flag;               // CLONE_NEW*.
};

std::span<const NamespaceKind> namespace_kinds();
const NamespaceKind& namespace_kind(int flag);

struct JoinedNamespace {
    int flag = 0;
    std::string path;
};

struct TimeOffset {
    std::string clock;
    std::int64_t seconds = 0;
    std::uint32_t nanoseconds = 0;
};

// A kind that is neither created nor joined is shared with the runtime.
struct Namespaces {
    int created = 0;  // CLONE_NEW* flags.
    std::vector<JoinedNamespace> joined;
    IdMappings id_mappings;
    std::vector<TimeOffset> time_offsets;

    bool creates(int flag) const { return (created & flag) != 0; }
    const JoinedNamespace* joins(int flag) const;
    bool has(int flag) const { return creates(flag) || joins(flag) != nullptr; }
};

Namespaces parse_namespaces(const Field& linux_section);

}  // namespace runcell::oci
