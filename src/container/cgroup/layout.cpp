#include "container/cgroup/layout.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"

namespace runcell::cgroup {
namespace {

bool is_mounted(const std::string& name, long magic) {
    struct statfs status {};
    return ::statfs(join_path(mount_root, name).c_str(), &status) == 0 && status.f_type == magic;
}

std::vector<Membership> own_memberships() {
    return parse_memberships(read_file("/proc/self/cgroup"));
}

// The folder under /sys/fs/cgroup where a v1 or hybrid host has this hierarchy.
std::optional<std::string> mount_name(const std::string& controllers) {
    if (controllers.empty()) {
        return is_mounted("unified", CGROUP2_SUPER_MAGIC) ? std::optional("unified") : std::nullopt;
    }
    if (controllers.starts_with("name=") && controllers != "name=systemd") return std::nullopt;
    std::vector<std::string> parts = split(controllers == "name=systemd" ? "systemd" : controllers, ',');
    // Distributions differ in the order: "cpu,cpuacct" or "cpuacct,cpu".
    for (int order = 0; order < 2; ++order, std::ranges::reverse(parts)) {
        if (is_mounted(join(parts, ","), CGROUP_SUPER_MAGIC)) return join(parts, ",");
    }
    for (const std::string& part : parts) {
        if (is_mounted(part, CGROUP_SUPER_MAGIC)) return part;
    }
    return std::nullopt;
}

// In a container with no cgroup namespace, the mount shows only the tail of the path.
std::string visible_folder(const std::string& root, const std::string& path) {
    const std::string clean = clean_path(path);
    for (std::size_t start = 0; clean != "/" && start != std::string::npos;
         start = clean.find('/', start + 1)) {
        std::string folder = root + clean.substr(start);
        if (exists(folder)) return folder;
    }
    return root;
}

std::string own_v2_folder(const std::string& root) {
    for (const Membership& membership : own_memberships()) {
        if (membership.controllers.empty()) return visible_folder(root, membership.path);
    }
    return root;
}

}  // namespace

std::vector<Membership> parse_memberships(std::string_view text) {
    std::vector<Membership> memberships;
    for (const std::string& line : split(text, '\n')) {
        const std::size_t first = line.find(':');
        const std::size_t second = line.find(':', first + 1);
        if (second == std::string::npos) fail("unexpected line in /proc/self/cgroup: {}", line);
        memberships.push_back({line.substr(first + 1, second - first - 1), line.substr(second + 1)});
    }
    return memberships;
}

std::string confine_path(const std::string& path) {
    const std::string rooted = clean_path('/' + path);
    if (rooted == "/") fail("linux.cgroupsPath: \"{}\" names no cgroup that a container could own", path);
    return path.starts_with('/') ? rooted : rooted.substr(1);
}

bool host_is_pure_v2() {
    return is_mounted("", CGROUP2_SUPER_MAGIC);
}

Folders find_folders(const std::string& path) {
    const std::string inner = confine_path(path);
    const bool absolute = inner.starts_with('/');
    Folders folders;
    if (host_is_pure_v2()) {
        std::string base = absolute ? mount_root : own_v2_folder(mount_root);
        if (base != mount_root) base = parent_path(base);
        folders.all.push_back({"", join_path(base, inner)});
        return folders;
    }
    for (const Membership& membership : own_memberships()) {
        const std::optional<std::string> name = mount_name(membership.controllers);
        if (!name) continue;
        const std::string root = join_path(mount_root, *name);
        folders.all.push_back(
            {*name, join_path(absolute ? root : visible_folder(root, membership.path), inner)});
    }
    return folders;
}

bool may_move_to(const Hierarchy& hierarchy) {
    std::string ancestor = own_v2_folder(root_of(hierarchy));
    while (!is_within(hierarchy.path, ancestor)) ancestor = parent_path(ancestor);
    return ::access((ancestor + "/cgroup.procs").c_str(), W_OK) == 0;
}

}  // namespace runcell::cgroup
