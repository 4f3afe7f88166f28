// The kubelet's static CPU manager gives each container of a pod a cpuset. The VM runs on their union, and
// the guest keeps each member to as many vCPUs as it was given.
#pragma once

#include <string>

#include "base/fd.h"

namespace runcell::executor::vm {

// When a member joins or is updated. An empty cpuset is none.
void claim_cpus(const Fd& member_folder, const std::string& cpuset);
void release_cpus(const Fd& member_folder) noexcept;  // When it has stopped.

}  // namespace runcell::executor::vm
