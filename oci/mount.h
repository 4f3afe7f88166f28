#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/field.h"

namespace runcell::oci {

struct IdMapping {
    std::uint32_t container_id = 0, host_id = 0, size = 0;
};

struct IdMappings {
    std::vector<IdMapping> uids, gids;

    bool empty() const { return uids.empty() && gids.empty(); }
};

// MS_* flags that options turned on, and those that they turned off by name.
struct FlagChange {
    unsigned long set = 0, clear = 0;

    bool empty() const { return set == 0 && clear == 0; }
};

struct Mount {
    enum class Kind {
        file_system,
        bind,
        mount_point,  // Only the folder is made. No config asks for this; an executor may.
    };
    enum class IdMap { none, top, recursive };

    std::string origin;       // "mounts[3]", for errors.
    std::string destination;  // Absolute and clean.
    Kind kind = Kind::file_system;
    std::string type;
    std::string source;       // Absolute, for a bind.
    std::string source_root;  // If set, `source` is a path in this folder. For executors, as above.
    bool recursive = false;
    FlagChange flags;
    FlagChange recursive_flags;              // "rro" and its kind.
    std::vector<unsigned long> propagation;  // Applied in order.
    std::string data;                        // The options that are the file system's own.
    bool copy_up = false;
    bool staged = false;  // A bind whose source is only read: changes go to a stage.
    IdMap id_map = IdMap::none;
    IdMappings id_mappings;  // Empty for the container's own.
};

Mount parse_mount(const Field& mount, const std::string& bundle);
IdMappings parse_id_mappings(const Field& owner);
unsigned long parse_propagation(const Field& name);  // 0 if absent.

std::vector<std::string> mount_option_names();

}  // namespace runcell::oci
