#include "container/command.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <unordered_map>

#include "base/error.h"
#include "base/file.h"

namespace runcell::container {
namespace {

std::string home_of(uid_t uid) {
    // The image decides what this is, so it may be a FIFO or have no end.
    const Fd file(::open("/etc/passwd", O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    if (!file || !S_ISREG(status_of(file).st_mode)) return "/";
    std::string text = within("/etc/passwd", [&] { return read_to_end(file.get()); });
    const std::unique_ptr<FILE, int (*)(FILE*)> stream(::fmemopen(text.data(), text.size(), "r"), ::fclose);
    while (const passwd* entry = stream ? ::fgetpwent(stream.get()) : nullptr) {
        if (entry->pw_uid == uid) return entry->pw_dir;
    }
    return "/";
}

// Returns 0, or the reason why not.
int can_execute(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) < 0) return errno;
    if (!S_ISREG(status.st_mode)) return EACCES;
    return ::faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) == 0 ? 0 : errno;
}

}  // namespace

std::vector<std::string> complete_environment(const oci::Process& process) {
    std::vector<std::string> environment;
    std::unordered_map<std::string_view, std::size_t> positions;
    for (const std::string_view variable : process.env) {
        const auto [position, added] =
            positions.emplace(variable.substr(0, variable.find('=')), environment.size());
        if (added) environment.emplace_back();
        environment[position->second] = variable;
    }
    std::erase(environment, "HOME=");
    const auto is_home = [](const std::string& variable) { return variable.starts_with("HOME="); };
    if (std::ranges::none_of(environment, is_home))
        environment.push_back("HOME=" + home_of(process.user.uid));
    return environment;
}

std::string find_executable(const std::string& name, const std::vector<std::string>& environment) {
    if (name.find('/') != std::string::npos) {
        const int reason = can_execute(name);
        if (reason == 0) return name;
        const std::string step = reason == ENOENT ? format("stat {}: ", name) : "";
        fail("exec: \"{}\": {}{}", name, step, describe_errno(reason));
    }
    for (const std::string& variable : environment) {
        if (!variable.starts_with("PATH=")) continue;
        for (const std::string& folder : split(variable.substr(5), ':')) {
            std::string candidate = format("{}/{}", folder, name);
            if (can_execute(candidate) == 0) return candidate;
        }
    }
    fail("exec: \"{}\": executable file not found in $PATH", name);
}

}  // namespace runcell::container
