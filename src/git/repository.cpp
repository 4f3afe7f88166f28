#include "git/repository.h"

#include <climits>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

namespace runcell::git {
namespace {

std::optional<std::string> path_named_in(const std::string& file, std::string_view label = {}) try {
    const std::string text = read_to_end(open_file(file, O_RDONLY | O_NONBLOCK).get(), PATH_MAX);
    if (!text.starts_with(label)) return std::nullopt;
    const std::string path(trim(std::string_view(text).substr(label.size())));
    return real_path(path.starts_with('/') ? path : parent_path(file) + '/' + path);
} catch (const std::runtime_error&) {
    return std::nullopt;
}

// Such a file can come out of any archive, and must not bring a folder of its choice into a container.
// A worktree is named in return, and a submodule's folder lies in that of a repository above it.
std::optional<Repository> follow_git_file(const std::string& top) {
    const std::optional<std::string> own = path_named_in(top + "/.git", "gitdir:");
    if (!own || !exists(*own + "/HEAD")) return std::nullopt;
    const std::string above = parent_path(parent_path(*own));
    if (path_named_in(*own + "/gitdir") == top + "/.git" && path_named_in(*own + "/commondir") == above &&
        file_name(parent_path(*own)) == "worktrees" && exists(above + "/objects"))
        return Repository{top, *own, above};
    const std::size_t modules = own->find("/.git/modules/");
    if (modules != std::string::npos && is_within(top, own->substr(0, modules)))
        return Repository{top, *own, *own};
    return std::nullopt;
}

}  // namespace

std::optional<Repository> find_repository(const std::string& folder) {
    const struct stat start = status_of(open_file(folder, O_PATH));
    for (std::string top = folder; top != "/"; top = parent_path(top)) {
        const std::string git = top + "/.git";
        struct stat status {};
        if (::lstat(git.c_str(), &status) < 0) continue;
        if (status.st_uid != start.st_uid || status.st_dev != start.st_dev) break;
        if (S_ISREG(status.st_mode)) return follow_git_file(top);
        if (S_ISDIR(status.st_mode) && exists(git + "/HEAD")) return Repository{top, git, git};
    }
    return std::nullopt;
}

CommandPlan reading_command(const std::string& folder, const std::vector<std::string>& arguments) {
    CommandPlan plan{.words = {"git", "--no-pager", "--no-replace-objects", "-c", "core.fsmonitor=false",
                               "-c", "log.showSignature=false", "-c", "protocol.allow=never"},
                     .folder = folder};
    plan.words.insert(plan.words.end(), arguments.begin(), arguments.end());
    std::erase_if(plan.environment, [](const std::string& variable) {
        return variable.starts_with("GIT_") && !variable.starts_with("GIT_CONFIG");
    });
    plan.environment.insert(plan.environment.end(), {"GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1"});
    return plan;
}

std::set<std::string> ignored_among(const std::string& top, const std::vector<std::string>& paths) {
    constexpr std::string_view here = "./";  // Or a colon would begin one of git's magic paths.
    std::string input;
    for (const std::string& path : paths) input.append(here).append(path).append(1, '\0');
    CommandPlan plan = reading_command(top, {"check-ignore", "--no-index", "--stdin", "-z"});
    plan.input = input;
    std::set<std::string> ignored;
    for (const std::string& path : split(RunningCommand(plan).finish(1), '\0'))
        ignored.insert(path.substr(here.size()));
    return ignored;
}

}  // namespace runcell::git
