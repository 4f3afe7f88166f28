// A batch as a patch from which `git apply` makes the tree that `apply` would, or else nothing.
#pragma once

#include "stage/batch.h"

namespace runcell::stage {

struct Patch {
    std::vector<std::string> pieces;
    std::vector<std::string> warnings;

    // It can still be read, but git stops at its first line and shows that.
    void make_git_refuse(const std::string& reason);
};

// Paths start at the top of the repository that holds `folder`, or else at that folder, which holds them all.
Patch make_patch(const Batch& batch, const std::string& folder);

}  // namespace runcell::stage
