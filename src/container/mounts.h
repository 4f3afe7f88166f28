// The entries of a config's `mounts`.
#pragma once

#include <functional>

#include "container/cgroup/cgroup.h"
#include "container/root.h"
#include "oci/spec.h"

namespace runcell::container {

struct MountContext {
    const Root& root;
    const Cgroup& cgroup;
    bool own_cgroup_namespace;

    // Gives the detached mount for the bind at this index of the spec's list.
    std::function<Fd(std::size_t index)> clone_source;
};

void mount_all(const std::vector<oci::Mount>& mounts, const MountContext& context);

// /dev is mounted writable, so that it can be filled. This gives it the flags that were asked for.
void seal_dev(const std::vector<oci::Mount>& mounts, const Root& root);

}  // namespace runcell::container
