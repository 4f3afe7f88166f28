// What git tracks, from its index: gitformat-index(5).
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/fd.h"

namespace runcell::fs {

// By path: the mode, object and flags of each entry. The times and sizes that git caches are left out.
using GitIndex = std::map<std::string, std::string>;

// None if it is damaged, too large, or split in two files.
std::optional<GitIndex> read_git_index(const Fd& file);

}  // namespace runcell::fs
