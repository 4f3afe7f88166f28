#pragma once

#include "container/cgroup/cgroup.h"

namespace runcell::guest {

// The part of a container that can be made before its spec is known, and so be part of a template.
class ContainerCgroup {
public:
    explicit ContainerCgroup(unsigned number);
    ContainerCgroup(const ContainerCgroup&) = delete;
    ContainerCgroup& operator=(const ContainerCgroup&) = delete;
    ~ContainerCgroup();

    void limit(const oci::Resources& resources) const;  // Once, with all of the spec's limits.

    container::Cgroup cgroup;
    Fd memory_events;
};

}  // namespace runcell::guest
