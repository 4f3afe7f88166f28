#include "stage/patch.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "stage/diff.h"
#include "stage/listing.h"

namespace runcell::stage {
namespace {

constexpr std::uint64_t largest_patch = 1023 << 20;  // That git reads.

// Below a repository's top, git silently skips a path that does not start there.
std::string top_for_git(const std::string& folder) {
    const dev_t device = status_of(open_file(folder, O_PATH)).st_dev;
    for (std::string step = folder; status_of(open_file(step, O_PATH)).st_dev == device;
         step = parent_path(step)) {
        struct stat status {};
        const std::string git = join_path(step, ".git");
        if (::stat(git.c_str(), &status) == 0 && (S_ISREG(status.st_mode) || exists(git + "/HEAD")))
            return step;
        if (step == "/") break;
    }
    return folder;
}

bool is_folder(const std::optional<Change::Version>& version) {
    return version && S_ISDIR(version->mode);
}

class PatchMaker {
public:
    PatchMaker(const Batch& batch, const std::string& folder) : batch_(batch), top_(top_for_git(folder)) {
        umask_ = ::umask(0);
        ::umask(umask_);
    }

    Patch make() {
        for (const Change& change : batch_.changes) add(change);
        add_empty_folders();
        for (const auto& [change, reason] : batch_.held_back) add_held_back(change);
        if (!lost_modes_.empty())
            patch_.warnings.push_back("`git apply` will not give these modes, as `stage apply` does: " +
                                      first_of(lost_modes_));
        return std::move(patch_);
    }

private:
    std::string name_of(const std::string& host_path) const { return relative_path(host_path, top_); }

    Change renamed(Change change) const {
        change.name = name_of(change.host_path());
        return change;
    }

    void append(std::string text) {
        size_ += text.size();
        patch_.pieces.push_back(std::move(text));
    }

    void refuse_once(bool& refused, const std::string& reason) {
        if (!std::exchange(refused, true)) patch_.make_git_refuse(reason);
    }

    bool refuse_if_in_git(const Change& change) {
        const bool is_in_git = change.is_in_git();
        if (is_in_git)
            refuse_once(has_git_path_, format("git takes no patch to {}; name the other paths", change.name));
        return is_in_git;
    }

    // Git makes each file and folder anew, under the umask. Its own two modes count as what that gives.
    void check_mode(const std::string& name, mode_t permissions, bool is_executable) {
        const mode_t full = is_executable ? 0777 : 0666;
        if (permissions != (full & ~umask_) && permissions != (full & 0755))
            lost_modes_.push_back(format("{} ({:o})", name, permissions));
    }

    void add(const Change& given) {
        const Change change = renamed(given);
        const auto &before = change.before, &after = change.after;
        if (before && !is_file_or_symlink(before) && !is_folder(before))
            refuse_once(has_special_,
                        format("a patch cannot remove {}, which is a special file", change.name));
        refuse_if_in_git(change);
        if (is_folder(after) && is_folder(before)) {
            lost_modes_.push_back(format("{} ({:o})", change.name, change.applied_mode()));
        } else if (after && !S_ISLNK(after->mode)) {
            check_mode(change.name, change.applied_mode(), is_folder(after) || (after->mode & S_IXUSR) != 0);
        }
        if (after && S_ISREG(after->mode) && mode_in_git(after->mode) != after->mode)
            append(format("# {} has the mode {:o}\n", printable(change.name), after->mode & ALLPERMS));

        const bool fits = size_ + (after && !change.only_mode ? after->size : 0) < largest_patch;
        append(fits ? diff_for_git(change) : diff_for_review(change));
        if (!fits || size_ >= largest_patch)
            refuse_once(is_too_large_, format("with {} the patch is over the {} MiB that git reads",
                                              change.name, largest_patch >> 20));
    }

    // Git makes a folder only for what goes in it, and removes any folder that it has emptied.
    void add_empty_folders() {
        std::set<std::string> removed, filled;
        std::map<std::string, Change> folders;  // Those that change, or in which something does.
        for (const Change& change : batch_.changes) {
            if (change.removes()) removed.insert(change.host_path());
            if (is_file_or_symlink(change.after)) filled.insert(parent_path(change.host_path()));
            if (is_folder(change.before) || is_folder(change.after))
                folders.emplace(change.host_path(), change);
            for (Change above{change.stage, change.path}; above.path != "/";) {
                above.path = parent_path(above.path);
                if (!folders.emplace(above.host_path(), above).second) break;
            }
        }
        for (const auto& [path, folder] : std::views::reverse(folders)) {
            if (folder.path == "/") continue;
            const bool is_new = is_folder(folder.after) && !is_folder(folder.before);
            const std::vector<std::string> names =
                is_new ? std::vector<std::string>()
                       : list_folder(folder.stage->lower.open_folder(folder.path));
            if (!is_new && removed.contains(path)) {
                // Git itself removes an empty one that is in a file's way.
                if (names.empty() && !folder.after) append(diff_of_empty_folder(name_of(path), false));
                continue;
            }
            const auto goes = [&, &outer = path](const std::string& name) {
                return removed.contains(join_path(outer, name));
            };
            const bool is_emptied = !names.empty() && std::ranges::all_of(names, goes);
            if (is_emptied) {
                removed.insert(path);
                if (!folder.after)
                    check_mode(name_of(path),
                               folder.stage->lower.find(folder.path).value().status.stx_mode & ALLPERMS,
                               true);
            }
            if ((is_new || is_emptied) && !filled.contains(path))
                append(diff_of_empty_folder(name_of(path), true));
            filled.insert(parent_path(path));
        }
    }

    // What git would run is shown, since it most needs reading. Git refuses it.
    void add_held_back(const Change& given) {
        const Change change = renamed(given);
        append(refuse_if_in_git(change) ? diff_for_review(change) : "# left out: " + line_for(change));
    }

    const Batch& batch_;
    std::string top_;
    mode_t umask_;
    Patch patch_;
    std::uint64_t size_ = 0;
    std::vector<std::string> lost_modes_;
    bool has_special_ = false, has_git_path_ = false, is_too_large_ = false;
};

}  // namespace

// A hunk that belongs to no file.
void Patch::make_git_refuse(const std::string& reason) {
    pieces.insert(pieces.begin(), format("@@ -0,0 +0,0 @@ not for git apply: {}\n", printable(reason)));
    warnings.push_back("`git apply` will refuse this diff: " + reason);
}

Patch make_patch(const Batch& batch, const std::string& folder) {
    return PatchMaker(batch, folder).make();
}

}  // namespace runcell::stage
