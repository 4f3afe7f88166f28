#include "stage/batch.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "stage/listing.h"
#include "stage/writers.h"

namespace runcell::stage {
namespace {

// Git runs what these say, the next time that the user so much as asks for its status.
bool steers_git(const std::string& path, bool is_folder) {
    const std::vector<std::string> names = split(path, '/');
    const auto git = std::ranges::find_if(
        names, [](const std::string& name) { return equal_ignoring_case(name, ".git"); });
    if (git == names.end()) return false;
    if (git + 1 == names.end()) return !is_folder;  // It would lead to a repository elsewhere.
    if (equal_ignoring_case(git[1], "refs") || equal_ignoring_case(git[1], "logs"))
        return false;  // A branch may have any name.
    return std::any_of(git + 1, names.end(), [](const std::string& name) {
        return std::ranges::any_of(std::array{"hooks", "config", "config.worktree", "commondir"},
                                   [&](const char* known) { return equal_ignoring_case(name, known); });
    });
}

// Whether a folder that is to go holds something that is not.
bool holds_more(const Change& change, const std::set<std::string>& going) {
    if (!change.removes() || !S_ISDIR(change.before->mode)) return false;
    return std::ranges::any_of(
        list_folder(change.stage->lower.open_folder(change.path)),
        [&](const std::string& name) { return !going.contains(join_path(change.host_path(), name)); });
}

bool holds_concealed(const Change& change) {
    if (!change.removes() || !S_ISDIR(change.before->mode)) return false;
    const std::set<std::string>& concealed = change.stage->journal.concealed();
    auto inner = concealed.lower_bound(change.path + '/');
    for (; inner != concealed.end() && is_within(*inner, change.path); ++inner) {
        if (change.stage->lower.find(*inner)) return true;
    }
    return false;
}

void insert_with_folders(std::set<std::string>& paths, std::string path) {
    while (paths.insert(path).second) path = parent_path(path);
}

}  // namespace

std::string reason_to_hold_back(const Change& change, const std::vector<std::string>& named) {
    const std::string path = change.host_path(), source = change.stage->source;
    const auto as_git_has_it = [&](const std::string& given) {
        return change.stage->is_repository && is_within(given, source)
                   ? join_path("/.git", given.substr(source.size()))
                   : given;
    };
    const mode_t mode = change.after ? change.after->mode : S_IFREG;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)) return "it is not a file, folder or symlink";
    const bool is_link_in_git = S_ISLNK(mode) && steers_git(as_git_has_it(path) + "/config", false);
    const bool limits_runs = file_name(path) == project_file;
    if (!limits_runs && !is_link_in_git && !steers_git(as_git_has_it(path), change.is_folder())) return {};
    const auto names_it = [&](const std::string& given) {
        return given == path || (is_within(path, given) && steers_git(as_git_has_it(given), true));
    };
    if (std::ranges::any_of(named, names_it)) return {};
    return limits_runs ? "it limits later runs; name it to apply it"
                       : "git would run it; name it to apply it";
}

std::vector<Change> choose(const std::vector<Change>& changes, const Selection& selection) {
    const std::set<std::string> named(selection.paths.begin(), selection.paths.end());
    std::set<std::string> unused = named;
    std::vector<Change> chosen;
    for (const Change& change : changes) {
        std::set<std::string> above;
        if (!named.empty()) insert_with_folders(above, change.host_path());
        std::erase_if(above, [&](const std::string& path) { return !named.contains(path); });
        for (const std::string& path : above) unused.erase(path);
        if ((named.empty() || !above.empty()) && selection.wants(change)) chosen.push_back(change);
    }
    if (!unused.empty()) fail("the stage has no change at {}, and no run has that id", *unused.begin());
    return chosen;
}

Batch plan_batch(const std::vector<Change>& changes, const Selection& selection) {
    Batch batch;
    std::set<std::string> chosen, needed, kept, going;
    for (const Change& change : choose(changes, selection)) {
        const std::string reason = reason_to_hold_back(change, selection.named);
        if (!reason.empty()) batch.held_back.emplace_back(change, reason);
        if (reason.empty()) chosen.insert(change.host_path());
        if (reason.empty() && change.after) insert_with_folders(needed, change.host_path());
    }
    for (const Change& change : changes) {
        const std::string path = change.host_path();
        if (change.removes()) going.insert(path);
        if (change.before && !chosen.contains(path) && !needed.contains(path))
            insert_with_folders(kept, path);
    }
    for (const Change& change : changes) {
        if (holds_concealed(change) || (selection.force && holds_more(change, going)))
            insert_with_folders(kept, change.host_path());
    }
    for (Change change : changes) {
        const std::string path = change.host_path();
        const bool makes_room = needed.contains(path) && (!change.before || change.removes());
        if (!chosen.contains(path) && !makes_room) continue;
        if (change.removes() && kept.contains(path)) {
            batch.held_back.emplace_back(change, "it holds something that stays");
            continue;
        }
        change.is_forced = selection.force && std::exchange(change.conflicts, false);
        batch.changes.push_back(std::move(change));
    }
    return batch;
}

bool is_as_planned(const Change& change) {
    const auto found = change.stage->lower.find(change.path);
    if (!found || !change.before) return !found && !change.before;
    const fs::Fingerprint now = fs::Fingerprint::of(found->status);
    if (S_ISDIR(now.mode)) return now.mode == change.before->mode;
    return is_untouched(*change.stage, change.path, change.before->fingerprint, now);
}

std::vector<std::string> conflicts_in(const Batch& batch) {
    std::set<std::string> going;
    for (const Change& change : batch.changes) {
        if (change.removes()) going.insert(change.host_path());
    }
    std::vector<std::string> changed;
    for (const Change& change : batch.changes) {
        if (change.conflicts || !is_as_planned(change) || holds_more(change, going))
            changed.push_back(change.name);
    }
    return changed;
}

void refuse_conflicts(const Batch& batch) {
    if (const std::vector<std::string> changed = conflicts_in(batch); !changed.empty())
        fail(
            "nothing was applied, because of a conflict: {} changed since the run began; apply other paths, "
            "drop "
            "these, or give --force, which keeps your versions beside them",
            first_of(changed));
    std::vector<std::string> open;
    for (const Change& change : batch.changes) {
        if (writers_of(change.stage->lower, change.path) == Writers::some) open.push_back(change.name);
    }
    if (!open.empty())
        fail(
            "nothing was applied, because of a conflict: a program has {} open for writing; close it, or "
            "apply "
            "other paths",
            first_of(open));
}

}  // namespace runcell::stage
