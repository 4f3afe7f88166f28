#pragma once

#include "container/cgroup/manager_bus.h"
#include "container/cgroup/scope.h"

namespace runcell::cgroup {

// The properties that make systemd write what the limits, already applied, have put in the cgroup's files.
std::vector<Property> unit_properties(const ScopeLimits& limits);

}  // namespace runcell::cgroup
