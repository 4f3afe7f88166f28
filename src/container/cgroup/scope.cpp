#include "container/cgroup/scope.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "base/file.h"

namespace runcell::cgroup {
namespace {

constexpr std::string_view slice_suffix = ".slice";

std::string slice_stem(const std::string& slice) {
    return slice.substr(0, slice.size() - slice_suffix.size());
}

bool is_slice_name(const std::string& slice) {
    if (slice == "-.slice") return true;
    if (!slice.ends_with(slice_suffix) || slice.find('/') != std::string::npos) return false;
    const std::string stem = slice_stem(slice);
    return !stem.empty() && join(split(stem, '-'), "-") == stem;
}

// Holds nothing of its parent's but the channel, and ends when that closes.
int wait_for_parent(Channel& parent) {
    replace_standard_streams(open_file("/dev/null", O_RDWR));
    close_all_except({parent.socket().get()});
    wait_readable({parent.socket().get()});
    return 0;
}

}  // namespace

Scope name_scope(const container::CgroupRequest& request) {
    const std::string path = request.path.empty() ? ":runcell:" + request.container_id : request.path;
    if (std::ranges::count(path, ':') != 2 || path.ends_with(':') || path.find('/') != std::string::npos) {
        fail("linux.cgroupsPath: expected \"slice:prefix:name\" for systemd cgroups, not \"{}\"", path);
    }
    const std::size_t first = path.find(':');
    const std::size_t second = path.rfind(':');
    std::string slice = path.substr(0, first);
    if (slice.empty()) slice = request.rootless ? "user.slice" : "system.slice";
    if (!is_slice_name(slice)) fail("linux.cgroupsPath: \"{}\" is not the name of a slice", slice);
    if (path.ends_with(slice_suffix))
        fail("linux.cgroupsPath: a container runs in a scope, and cannot be a slice");
    const std::string prefix = path.substr(first + 1, second - first - 1);
    return {format("{}-{}.scope", prefix, path.substr(second + 1)), request.rootless, slice};
}

std::string scope_path(const Scope& scope) {
    std::string path;
    std::vector<std::string> ancestry;
    for (const std::string& part : split(slice_stem(scope.slice), '-')) {
        ancestry.push_back(part);
        path += format("/{}{}", join(ancestry, "-"), slice_suffix);
    }
    return format("{}/{}", path, scope.unit);
}

Placeholder::Placeholder() : owner_(::getpid()), child_(spawn({}, wait_for_parent)) {}

Placeholder::~Placeholder() {
    if (::getpid() != owner_) return;  // A copy in a child.
    try {
        child_.process.signal(SIGKILL);
        child_.process.reap();
    } catch (const SystemError&) {
        // Something else has reaped it.
    }
}

}  // namespace runcell::cgroup
