// Which hierarchies the host has, and where in them a cgroupsPath leads.
#pragma once

#include "container/cgroup/folders.h"

namespace runcell::cgroup {

// One line of /proc/self/cgroup.
struct Membership {
    std::string controllers;  // "cpu,cpuacct", "name=systemd", or "" for v2.
    std::string path;
};

std::vector<Membership> parse_memberships(std::string_view text);

// A clean path with no "..", absolute if `path` is. Throws if nothing is left of it.
std::string confine_path(const std::string& path);

bool host_is_pure_v2();

// A relative path starts from the caller's cgroup on v1, and from that cgroup's parent on pure v2,
// where a cgroup with processes cannot hand controllers down.
Folders find_folders(const std::string& path);

// Whether v2 lets the caller move a child here, which takes write access to their common ancestor.
bool may_move_to(const Hierarchy& hierarchy);

}  // namespace runcell::cgroup
