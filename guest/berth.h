#pragma once

#include "container/cgroup/cgroup.h"

namespace runcell::guest {

// The part of a container that can be made before its spec is known, and so be part of a template.
class Berth {
public:
    explicit Berth(unsigned number);
    Berth(const Berth&) = delete;
    Berth& operator=(const Berth&) = delete;
    ~Berth();

    void limit(const oci::Resources& resources) const;  // Once, with all of the spec's limits.

    container::Cgroup cgroup;
    Fd memory_events;
};

}  // namespace runcell::guest
