// A container's stages as FUSE mounts, all served by one process outside its cgroup: a frozen server would
// keep the workload from freezing, or dying.
#pragma once

#include <map>

#include "executor/executor.h"

namespace runcell::executor {

class StageMounts {
public:
    // Those of the root are mounted at once, in the runtime's mount namespace.
    StageMounts(const oci::Spec& spec, const Creation& creation);

    Fd mount_for(const oci::Mount& mount) const { return duplicate(mounts_.at(mount.destination).get()); }

    // If the container ends with the command, its mounts come apart after that.
    void hold_mounts_of(const Process& first) const;

private:
    Fd to_server_;
    std::map<std::string, Fd> mounts_;
};

}  // namespace runcell::executor
