#include "try/project.h"

#include <pwd.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "stage/making.h"

namespace runcell::trying {
namespace {

std::string reason_not_to_stage(const std::string& folder, const Homes& homes,
                                const std::vector<std::string>& own) {
    if (!stage::paths_inside(folder, homes.all).empty() || parent_path(folder) == "/home")
        return "is or holds a home folder, which is never exported: go to a project's folder";
    if (is_within(folder, "/run") || is_within_any(folder, own))
        return "is in /run or one of runcell's own, which are never exported";
    return {};
}

}  // namespace

Homes Homes::find() {
    Homes homes{.all = {"/root", "/home"}};
    const char* home = std::getenv("HOME");
    const passwd* user = home == nullptr ? ::getpwuid(::geteuid()) : nullptr;
    if (user != nullptr) home = user->pw_dir;
    if (home == nullptr || *home != '/' || ::access(home, F_OK) < 0 || real_path(home) == "/") return homes;
    homes.callers = clean_path(home);
    homes.all.push_back(real_path(home));
    return homes;
}

// Git would take the rest of the working tree for deleted if it did not show. But no mount can lie in a
// stage.
Project Project::find(const TryOptions& options, const Homes& homes,
                      const std::vector<std::string>& own_folders, const std::string& staged_before) {
    Project project{.folder = real_path(".")};
    if (const std::string reason = reason_not_to_stage(project.folder, homes, own_folders); !reason.empty())
        fail("the current folder, {}, {}", project.folder, reason);
    const auto may_stage = [&](const std::string& folder) {
        const auto lies_in_it = [&](const TryMount& mount) { return is_within(mount.destination, folder); };
        return reason_not_to_stage(folder, homes, own_folders).empty() &&
               std::ranges::none_of(options.mounts, lies_in_it);
    };
    const std::optional<git::Repository> repository = git::find_repository(project.folder);
    project.top = !staged_before.empty()                     ? staged_before
                  : repository && may_stage(repository->top) ? repository->top
                                                             : project.folder;
    if (repository && repository->top == project.top && repository->lies_outside() &&
        !is_within(repository->common_folder, project.top) &&
        !is_within(project.top, repository->common_folder) && may_stage(repository->common_folder))
        project.outer_repository = repository;
    return project;
}

std::vector<TryMount> Project::stages() const {
    std::vector<TryMount> mounts{{top, top, TryMount::Access::staged}};
    if (outer_repository)
        mounts.push_back(
            {outer_repository->common_folder, outer_repository->common_folder, TryMount::Access::staged});
    return mounts;
}

Fd Project::open_outer_index() const {
    return outer_repository ? open_if_exists(outer_repository->own_folder + "/index", O_RDONLY | O_NONBLOCK)
                            : Fd();
}

fs::Concealment concealment_for(const TryOptions& options, const Project& project) {
    fs::Concealment rules{.secrets_below = {"/"}};
    const auto parse = [&](const char* flag, const std::string& text) {
        return within(flag, [&] { return Glob::parse_in(project.top, text, project.folder); });
    };
    for (const std::string& text : options.hide) rules.hide.push_back(parse("--hide", text));
    for (const std::string& text : options.show) rules.show.push_back(parse("--show", text));
    return rules;
}

std::vector<std::string> find_concealed(const Project& project, fs::Concealment& concealment) {
    constexpr std::size_t most_folders = 32;
    const fs::Tree tree(open_file(project.top, O_PATH | O_DIRECTORY));
    fs::Concealer concealer(tree, concealment, project.open_outer_index());
    std::vector<std::string> paths = concealer.survey(most_folders);
    for (std::string& path : paths) path = join_path(project.top, path);
    concealment.known = concealer.known();
    return paths;
}

}  // namespace runcell::trying
