#include "stage/changes.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/field.h"
#include "base/file.h"
#include "base/path.h"

namespace runcell::stage {
namespace {

using Found = std::optional<fs::Tree::Found>;

std::optional<Change::Version> version_of(const Found& found) {
    if (!found) return std::nullopt;
    const mode_t mode = found->status.stx_mode;
    return Change::Version{mode, S_ISREG(mode) ? found->status.stx_size : 0,
                           S_ISLNK(mode) ? fs::target_of(found->file) : "",
                           fs::Fingerprint::of(found->status)};
}

// The workload may have read a file long before it wrote to it, so any change since the run began counts.
bool user_has_changed(const Change& change, const fs::StageJournal::History& history, const Found& lower) {
    if (!lower) return history.original && !history.applying;
    const fs::Fingerprint now = fs::Fingerprint::of(lower->status);
    if (history.applying && S_ISDIR(now.mode) && change.after && S_ISDIR(change.after->mode)) return false;
    if (!history.original) return true;
    if (S_ISDIR(now.mode)) return now.mode != history.original->mode;
    return !is_untouched(*change.stage, change.path, *history.original, now) ||
           history.original->changed_ns > change.stage->began.count();
}

std::set<std::string> upper_paths(const Stage& stage) {
    std::set<std::string> paths = {"/"};
    for (std::vector<std::string> folders = {"/"}; !folders.empty();) {
        const std::string folder = std::move(folders.back());
        folders.pop_back();
        for (const std::string& name : list_folder(stage.upper.open_folder(folder))) {
            const std::string& path = *paths.insert(join_path(folder, name)).first;
            const Found found = stage.upper.find(path);
            if (found && S_ISDIR(found->status.stx_mode)) folders.push_back(path);
        }
    }
    return paths;
}

std::set<std::string> touched_paths(const Stage& stage) {
    std::set<std::string> paths = upper_paths(stage);
    for (const auto& [path, history] : stage.journal.all()) {
        if (history.hidden) paths.insert(path);
    }
    return paths;
}

bool is_as_made(const Stage& stage) {
    return stage.journal.all().size() == 1 && list_folder(stage.upper.open_folder("/")).empty() &&
           !change_at(stage, "/");
}

}  // namespace

bool have_same_bytes(const Fd& one, const Fd& other) {
    char these[64 << 10], those[sizeof these];
    for (;;) {
        const std::string_view piece(these, read_some(one.get(), these));
        if (piece != std::string_view(those, read_some(other.get(), those))) return false;
        if (piece.empty()) return true;
    }
}

bool is_same_but_for_ctime(fs::Fingerprint one, const fs::Fingerprint& other) {
    one.changed_ns = other.changed_ns;
    return one == other;
}

bool is_untouched(const Stage& stage, const std::string& path, const fs::Fingerprint& was,
                  const fs::Fingerprint& now) {
    const auto is_applied_link = [&](const auto& entry) {
        const auto& [other, history] = entry;
        return history.applying && history.original && history.original->inode == was.inode && other != path;
    };
    return was == now ||
           (is_same_but_for_ctime(was, now) && std::ranges::any_of(stage.journal.all(), is_applied_link));
}

mode_t Change::applied_mode() const {
    return after->mode & (is_folder() ? ACCESSPERMS | S_ISVTX : ACCESSPERMS);
}

std::string_view Change::kind() const {
    return !before ? "added" : !after ? "deleted" : only_mode ? "mode" : "modified";
}

std::string Change::host_path() const {
    return join_path(stage->source, path);
}

std::vector<Stage> open_stages(const records::Run& run) {
    std::vector<Stage> stages;
    const Fd folder = run.stage_folder();
    const Json record = run.record();
    for (const Field& staged : Field(record)["stages"].items()) {
        const std::string store = std::to_string(stages.size());
        if (!folder || !exists(store + "/journal", folder.get()))
            break;  // The run failed before it got this far.
        const auto source = staged["source"].as<std::string>();
        if (real_path(source) != source) fail("{}, which was staged, now leads through a symlink", source);
        stages.push_back(
            {source, fs::Tree(open_file(source, O_PATH | O_DIRECTORY)),
             fs::Tree(open_file(store + "/upper", O_PATH | O_DIRECTORY | O_NOFOLLOW, 0, folder.get())),
             fs::StageJournal(open_file(store + "/journal", O_RDWR | O_NOFOLLOW, 0, folder.get())),
             std::chrono::nanoseconds(Field(record)["stagedSinceNs"].or_else(run.began().count()))});
    }
    return stages;
}

std::optional<Change> change_at(const Stage& stage, const std::string& path) {
    const fs::StageJournal::History history = stage.journal.of(path);
    if (history.settled) return std::nullopt;
    const Found lower = stage.lower.find(path);
    Change change{&stage, path, {}, version_of(lower), version_of(stage.upper.find(path))};
    const auto &before = change.before, &after = change.after;
    if (!before && !after) return std::nullopt;

    if (before && after && !change.removes()) {
        // A folder is copied whenever something in it is, and two that were made with one name are one.
        const bool left_alone = history.original ? history.original->mode == after->mode : !history.applying;
        if (S_ISDIR(after->mode) && left_alone) return std::nullopt;
        change.only_mode =
            before->size == after->size && before->target == after->target &&
            (!S_ISREG(after->mode) || have_same_bytes(stage.lower.open_regular(path, O_RDONLY),
                                                      stage.upper.open_regular(path, O_RDONLY)));
        const bool is_applied = history.applying && (before->mode & ALLPERMS) == change.applied_mode();
        if (change.only_mode && (before->mode == after->mode || is_applied)) return std::nullopt;
    }
    change.conflicts = user_has_changed(change, history, lower);
    return change;
}

std::vector<Change> changes_in(const std::vector<Stage>& stages) {
    std::vector<Change> changes;
    for (const Stage& stage : stages) {
        for (const std::string& path : touched_paths(stage)) {
            std::optional<Change> change = change_at(stage, path);
            if (!change) continue;
            change->name = stages.size() > 1 ? change->host_path() : path == "/" ? "." : path.substr(1);
            changes.push_back(std::move(*change));
        }
    }
    return changes;
}

bool may_hold_work(const records::Run& run) try {
    return std::ranges::any_of(open_stages(run), [](const Stage& stage) {
        const auto is_half_applied = [](const auto& entry) {
            return entry.second.applying && !entry.second.settled;
        };
        const auto is_changed = [&](const std::string& path) { return change_at(stage, path).has_value(); };
        return std::ranges::any_of(stage.journal.all(), is_half_applied) ||
               std::ranges::any_of(touched_paths(stage), is_changed);
    });
} catch (const std::runtime_error&) {
    return true;
}

bool sync_stages(const records::Run& run, const std::vector<Stage>& stages) {
    if (std::ranges::all_of(stages, is_as_made)) return false;
    std::vector<std::string> paths = {"/"};
    for (std::size_t index = 0; index < stages.size(); ++index) {
        const std::string store = format("/{}", index);
        paths.insert(paths.end(), {store, store + "/journal"});
        for (const std::string& path : upper_paths(stages[index]))
            paths.push_back(join_path(store + "/upper", path));
    }
    fs::Tree(run.stage_folder()).sync(paths);
    return true;
}

}  // namespace runcell::stage
