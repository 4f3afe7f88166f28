// A container's folders in the cgroup file systems, and reading the files in them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "container/cgroup/cgroup.h"

namespace runcell::cgroup {

using Hierarchy = container::Cgroup::Hierarchy;

inline constexpr char mount_root[] = "/sys/fs/cgroup";

bool is_v2(const Hierarchy& hierarchy);  // True of a hybrid host's "unified" too.
bool has_v1_controller(const Hierarchy& hierarchy, std::string_view controller);
std::string root_of(const Hierarchy& hierarchy);

struct Folders {
    std::vector<Hierarchy> all;

    bool pure_v2() const { return all.size() == 1 && all[0].name.empty(); }

    // These return null if there is no such folder.
    const std::string* v1(std::string_view controller) const;
    const std::string* v2() const;
    const std::string* holding(std::string_view file) const;  // "cpu.shares" is in the cpu controller's.

    std::optional<std::string> read(std::string_view file) const;
    std::optional<std::uint64_t> read_number(std::string_view file) const;
};

// Trimmed. Nothing if the file is missing or not supported, or the cgroup has gone.
std::optional<std::string> read_control(const std::string& folder, std::string_view file);

std::optional<std::uint64_t> parse_limit(std::string_view text);  // "max" and "-1" are UINT64_MAX.

// The number on the line "key number", or 0.
std::uint64_t keyed_number(std::string_view text, std::string_view key);

// The folder and all below it, each before its children. Empty if it has gone.
std::vector<std::string> subtree(const std::string& folder);

}  // namespace runcell::cgroup
