// The root of a `try`: the host's system or a folder, with writes thrown away.
#pragma once

#include <string>
#include <vector>

#include "executor/executor.h"

namespace runcell::trying {

struct TryRoot {
    std::string path() const { return scratch + "/rootfs"; }

    // Mounts what the kernel can serve by itself, and returns the stages that must serve the rest.
    std::vector<executor::Stage> make() const;

    std::string source;   // Empty for the host's system.
    std::string scratch;  // In memory, and in a mount namespace of this process's own.
    std::vector<std::string> private_folders;

    // Through overlayfs, programs come from the host's page cache. That takes the host's kernel, and its
    // real root: no other could write to what root owns.
    bool may_overlay = false;
};

}  // namespace runcell::trying
