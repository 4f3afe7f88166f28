// Comparing and merging texts as git does, through libgit2, which is loaded on first use.
#pragma once

#include <optional>
#include <string>

namespace runcell::git {

std::string unified_hunks(std::string_view before, std::string_view after);

// None if the two sides have changed the same lines.
std::optional<std::string> merge(std::string_view base, std::string_view ours, std::string_view theirs);

}  // namespace runcell::git
