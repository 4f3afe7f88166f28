#include "runtime/stage/apply.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "fs/layers.h"
#include "fs/node_table.h"

namespace runcell::runtime {
namespace {

using Event = fs::StageJournal::Event;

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

std::string reason_to_hold_back(const Change& change, const std::vector<std::string>& named) {
    const std::string path = change.host_path();
    const mode_t mode = change.after ? change.after->mode : S_IFREG;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)) return "it is not a file, folder or symlink";
    const bool is_link_in_git = S_ISLNK(mode) && steers_git(path + "/config", false);
    const auto names_it = [&](const std::string& given) {
        return given == path || (is_within(path, given) && steers_git(given, true));
    };
    if ((!steers_git(path, change.is_folder()) && !is_link_in_git) || std::ranges::any_of(named, names_it))
        return {};
    return "git would run it; name it to apply it";
}

// Whether a folder that is to go holds something that is not.
bool holds_more(const Change& change, const std::set<std::string>& going) {
    if (!change.removes() || !S_ISDIR(change.before->mode)) return false;
    return std::ranges::any_of(
        list_folder(change.stage->lower.open_folder(change.path)),
        [&](const std::string& name) { return !going.contains(join_path(change.host_path(), name)); });
}

void insert_with_folders(std::set<std::string>& paths, std::string path) {
    while (paths.insert(path).second) path = parent_path(path);
}

void refuse_conflicts(const std::vector<Change>& changes) {
    std::set<std::string> going;
    for (const Change& change : changes) {
        if (change.removes()) going.insert(change.host_path());
    }
    std::vector<std::string> names;
    for (const Change& change : changes) {
        if (change.conflicts || holds_more(change, going)) names.push_back(change.name);
    }
    constexpr std::size_t most_named = 20;
    const std::size_t count = names.size();
    if (count == 0) return;
    names.resize(std::min(count, most_named));
    fail(
        "nothing was applied, because of a conflict: {}{} changed since the run began; apply other paths, or "
        "drop these",
        join(names, ", "), count > most_named ? format(" and {} more", count - most_named) : "");
}

Fd folder_of(const Change& change) {
    return change.stage->lower.open_folder(parent_path(change.path));
}

// A file keeps its owner, and a new one gets its folder's.
void give_owner(const Change& change, const Fd& folder, const std::string& name) {
    const auto replaced = change.stage->lower.find(change.path);
    const struct statx model =
        replaced && !S_ISDIR(replaced->status.stx_mode) ? replaced->status : fs::examine(folder);
    fs::set_owner(folder, name, model.stx_uid, model.stx_gid);
}

void remove_old(const Change& change) {
    check(::unlinkat(folder_of(change).get(), file_name(change.path).c_str(),
                     S_ISDIR(change.before->mode) ? AT_REMOVEDIR : 0),
          "remove", change.name);
}

void make_folder(const Change& change) {
    const Fd folder = folder_of(change);
    if (!change.before || change.removes()) {
        check(::mkdirat(folder.get(), file_name(change.path).c_str(), 0700), "make", change.name);
        give_owner(change, folder, file_name(change.path));
    }
    const Fd made = change.stage->lower.open_folder(change.path, O_RDONLY);
    const mode_t inherited = status_of(made).st_mode & S_ISGID;
    check(::fchmod(made.get(), (change.after->mode & (ACCESSPERMS | S_ISVTX)) | inherited), "set the mode of",
          change.name);
}

void write_draft(const Change& change) {
    const Fd folder = folder_of(change);
    const std::string draft = change.stage->draft_of(change.path);
    if (S_ISLNK(change.after->mode)) {
        check(::symlinkat(change.after->target.c_str(), folder.get(), draft.c_str()), "write", change.name);
        return give_owner(change, folder, draft);
    }
    const Fd staged = change.stage->upper.open_regular(change.path, O_RDONLY);
    const Fd copy = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, 0600, folder.get());
    within(change.name, [&] { fs::copy_contents(staged, copy); });
    give_owner(change, folder, draft);
    check(::fchmod(copy.get(), change.after->mode & ACCESSPERMS), "set the mode of", change.name);
    const timespec times[] = {{0, UTIME_OMIT}, status_of(staged).st_mtim};  // Build tools go by their order.
    check(::futimens(copy.get(), times), "set the time of", change.name);
}

void publish_draft(const Change& change) {
    const Fd folder = folder_of(change);
    check(::renameat(folder.get(), change.stage->draft_of(change.path).c_str(), folder.get(),
                     file_name(change.path).c_str()),
          "replace", change.name);
}

std::set<const Stage*> stages_of(const std::vector<Change>& changes) {
    std::set<const Stage*> stages;
    for (const Change& change : changes) stages.insert(change.stage);
    return stages;
}

void note_all(const std::vector<Change>& changes, Event event) {
    for (const Change& change : changes) change.stage->journal.note(event, change.path);
    for (const Stage* stage : stages_of(changes)) stage->journal.sync();
}

// Once for each file system, which is far quicker than once for each file.
void sync_folders(const std::vector<Change>& changes) {
    std::set<dev_t> synced;
    for (const Change& change : changes) {
        const auto folder = change.stage->lower.find(parent_path(change.path));
        if (folder && S_ISDIR(folder->status.stx_mode) &&
            synced.insert(status_of(folder->file).st_dev).second)
            check(::syncfs(open_folder(".", folder->file.get()).get()), "sync", change.stage->source);
    }
}

}  // namespace

std::vector<Change> choose(const std::vector<Change>& changes, const std::vector<std::string>& paths) {
    if (paths.empty()) return changes;
    const std::set<std::string> named(paths.begin(), paths.end());
    std::set<std::string> unused = named;
    std::vector<Change> chosen;
    for (const Change& change : changes) {
        std::set<std::string> above;
        insert_with_folders(above, change.host_path());
        std::erase_if(above, [&](const std::string& path) { return !named.contains(path); });
        for (const std::string& path : above) unused.erase(path);
        if (!above.empty()) chosen.push_back(change);
    }
    if (!unused.empty()) fail("the stage has no change at {}, and no run has that id", *unused.begin());
    return chosen;
}

Batch plan_batch(const std::vector<Change>& changes, const std::vector<std::string>& paths) {
    Batch batch;
    std::set<std::string> chosen, needed, kept;
    for (const Change& change : choose(changes, paths)) {
        const std::string reason = reason_to_hold_back(change, paths);
        if (reason.empty()) {
            chosen.insert(change.host_path());
            if (change.after) insert_with_folders(needed, change.host_path());
        } else {
            batch.held_back.emplace_back(change, reason);
            if (change.before) insert_with_folders(kept, change.host_path());
        }
    }
    for (const Change& change : changes) {
        const std::string path = change.host_path();
        const bool makes_room = needed.contains(path) && (!change.before || change.removes());
        if (!chosen.contains(path) && !makes_room) continue;
        if (change.removes() && kept.contains(path)) {
            batch.held_back.emplace_back(change, "it holds something that is held back");
        } else {
            batch.changes.push_back(change);
        }
    }
    refuse_conflicts(batch.changes);
    return batch;
}

void apply(const Batch& batch) {
    const std::vector<Change>& changes = batch.changes;
    const auto has_draft = [](const Change& change) { return change.after && !change.is_folder(); };
    for (const Stage* stage : stages_of(changes)) remove_drafts(*stage);
    note_all(changes, Event::applying);
    for (auto change = changes.rbegin(); change != changes.rend(); ++change) {
        if (change->removes()) remove_old(*change);
    }
    for (const Change& change : changes) {
        if (change.after) has_draft(change) ? write_draft(change) : make_folder(change);
    }
    sync_folders(changes);
    for (const Change& change : changes) {
        if (has_draft(change)) publish_draft(change);
    }
    sync_folders(changes);
    note_all(changes, Event::settled);
}

void give_up(const std::vector<Change>& changes) {
    note_all(changes, Event::settled);
}

void remove_drafts(const Stage& stage) {
    for (const auto& [path, history] : stage.journal.all()) {
        const auto folder = history.applying ? stage.lower.find(parent_path(path)) : std::nullopt;
        if (folder) ::unlinkat(folder->file.get(), stage.draft_of(path).c_str(), 0);
    }
}

}  // namespace runcell::runtime
