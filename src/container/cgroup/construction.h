// Making a cgroup's folders fit for processes.
#pragma once

#include "container/cgroup/folders.h"

namespace runcell::cgroup {

// Unless kept, the folders that this made go when it does.
class Construction {
public:
    Construction() = default;
    Construction(const Construction&) = delete;
    Construction& operator=(const Construction&) = delete;
    ~Construction();

    bool make(const std::string& path);  // With its parents. False if it was there already.
    void keep() { made_.clear(); }

private:
    std::vector<std::string> made_;
};

// No process can join a v1 cpuset until it and its parents have processors and memory nodes.
void inherit_cpuset(const Hierarchy& hierarchy);

// Hands the v2 controllers down the path, as far as the kernel lets it. A limit reports one that it lacks.
void enable_controllers(const Hierarchy& hierarchy);

}  // namespace runcell::cgroup
