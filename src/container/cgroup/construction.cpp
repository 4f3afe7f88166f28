#include "container/cgroup/construction.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"

namespace runcell::cgroup {
namespace {

std::string inherit(const std::string& folder, const std::string& root, const char* file) {
    std::string value = read_control(folder, file).value_or("");
    if (!value.empty() || folder == root) return value;
    value = inherit(parent_path(folder), root, file);
    if (!value.empty()) write_setting(join_path(folder, file), value);
    return value;
}

std::vector<std::string> read_words(const std::string& folder, const char* file) {
    return split(read_control(folder, file).value_or(""), ' ');
}

bool try_to_enable(const std::string& folder, const std::string& request) try {
    write_setting(folder + "/cgroup.subtree_control", request);
    return true;
} catch (const SystemError& error) {
    log::debug(error.what());
    return false;
}

void hand_controllers_down(const std::string& folder) {
    const std::vector<std::string> enabled = read_words(folder, "cgroup.subtree_control");
    std::vector<std::string> requests;
    for (const std::string& controller : read_words(folder, "cgroup.controllers")) {
        if (std::ranges::count(enabled, controller) == 0) requests.push_back('+' + controller);
    }
    if (requests.empty()) return;
    // Only the true root, which has no cgroup.type, may have both processes and controllers. Elsewhere
    // the kernel would accept "+cpu", turn the subtree threaded, and then let no process into it.
    if (exists(folder + "/cgroup.type") && !read_words(folder, "cgroup.procs").empty()) return;
    if (try_to_enable(folder, join(requests, " ")) || requests.size() == 1) return;
    for (const std::string& request : requests) try_to_enable(folder, request);
}

}  // namespace

Construction::~Construction() {
    // A parent that another container has come to use is busy, and stays.
    for (; !made_.empty(); made_.pop_back()) ::rmdir(made_.back().c_str());
}

bool Construction::make(const std::string& path) {
    // A parent can vanish again, when another container's creation fails.
    constexpr int attempts = 100;
    for (int attempt = 1; ::mkdir(path.c_str(), 0755) < 0; ++attempt) {
        const int code = errno;
        if (code == EEXIST) return false;
        if ((code != ENOENT && code != ENODEV) || attempt == attempts) {
            throw SystemError(code, "create cgroup", path);
        }
        make(parent_path(path));
    }
    made_.push_back(path);
    return true;
}

void inherit_cpuset(const Hierarchy& hierarchy) {
    for (const char* file : {"cpuset.cpus", "cpuset.mems"}) inherit(hierarchy.path, root_of(hierarchy), file);
}

void enable_controllers(const Hierarchy& hierarchy) {
    std::string folder = root_of(hierarchy);
    if (read_words(hierarchy.path, "cgroup.controllers") != read_words(folder, "cgroup.controllers")) {
        for (const std::string& step : split(hierarchy.path.substr(folder.size()), '/')) {
            hand_controllers_down(folder);
            folder = join_path(folder, step);
        }
    }
    // A controller that another process is enabling is listed before its files exist. This empty
    // request changes nothing, but waits for the lock that the other holds.
    try_to_enable(hierarchy.path, "\n");
}

}  // namespace runcell::cgroup
