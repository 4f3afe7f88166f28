// A container's stages as FUSE mounts, each served by a process outside its cgroup: a frozen server would
// keep the workload from freezing, or dying.
#pragma once

#include <map>

#include "executor/executor.h"

namespace runcell::executor {

class StageMounts {
public:
    // A staged root is mounted at the spec's, in the runtime's mount namespace.
    StageMounts(const oci::Spec& spec, const Creation& creation);

    Fd mount_for(const oci::Mount& mount) const { return duplicate(mounts_.at(mount.destination).get()); }

private:
    std::map<std::string, Fd> mounts_;
};

}  // namespace runcell::executor
