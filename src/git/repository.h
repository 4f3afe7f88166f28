// Where a folder's repository is, and what git says of it.
#pragma once

#include <optional>
#include <set>

#include "base/command.h"

namespace runcell::git {

struct Repository {
    bool lies_outside() const { return common_folder != top + "/.git"; }

    std::string top;            // Of the working tree.
    std::string own_folder;     // With its HEAD and index.
    std::string common_folder;  // With the objects and branches. Only a linked worktree's is another.
};

// As git finds it, from a real path. A .git file is believed only if git must have made it.
std::optional<Repository> find_repository(const std::string& folder);

// For a git that only reads, runs no helper, and is not led elsewhere by the caller's variables.
CommandPlan reading_command(const std::string& folder, const std::vector<std::string>& arguments);

// Those of the paths that the rules of the working tree `top` ignore. A folder's ends in a slash.
std::set<std::string> ignored_among(const std::string& top, const std::vector<std::string>& paths);

}  // namespace runcell::git
