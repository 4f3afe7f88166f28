#include "stage/changes.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/field.h"
#include "base/file.h"
#include "base/path.h"
#include "stage/reconciling.h"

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

std::set<std::string> touched_paths(const Stage& stage) {
    const std::vector<std::string> upper = stage.upper.all_paths();
    stage.journal.read_on();  // A file's line is written before the file appears.
    std::set<std::string> paths(upper.begin(), upper.end());
    for (const auto& [path, history] : stage.journal.all()) {
        if (history.hidden) paths.insert(path);
    }
    return paths;
}

// It was copied only for what it holds, and the user has since removed or replaced the original.
bool is_mere_holder(const Change& change) {
    const std::optional<fs::Fingerprint> original = change.stage->journal.of(change.path).original;
    return change.after && S_ISDIR(change.after->mode) && original && original->mode == change.after->mode;
}

// The run may be going on, or the user at work.
std::optional<Change> change_unless_moving(const Stage& stage, const std::string& path) {
    for (int attempts = 3;;) {
        try {
            return change_at(stage, path);
        } catch (const SystemError& error) {
            const int code = error.code();
            if (--attempts == 0 || (code != ENOENT && code != ENOTDIR && code != ELOOP && code != ESTALE))
                throw;
        }
    }
}

}  // namespace

bool is_as_made(const Stage& stage) {
    return stage.journal.all().size() == 1 && list_folder(stage.upper.open_folder("/")).empty() &&
           !change_at(stage, "/");
}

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
    return was == now || (is_same_but_for_ctime(was, now) && stage.journal.is_applying_to(was.inode, path));
}

std::string Stage::name_of(const std::string& path) const {
    return named_from.empty() ? join_path(source, path) : relative_path(join_path(source, path), named_from);
}

bool Change::is_in_git() const {
    return lower_case(path_in_tree() + '/').find("/.git/") != std::string::npos;
}

Fd Change::open_after() const {
    return merged ? make_memory_file(*merged) : stage->upper.open_regular(path, O_RDONLY);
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
    const Json document = run.record();
    const Field record(document);
    if (record["from"] && !run.has_resumed()) return stages;
    const std::vector<Field> listed = record["stages"].items();
    const bool has_one_folder = std::ranges::count_if(listed, [](const Field& staged) {
                                    return !staged["repository"].or_else(false);
                                }) == 1;
    for (const Field& staged : listed) {
        const std::string store = std::to_string(stages.size());
        if (!folder || !exists(store + "/journal", folder.get()))
            break;  // The run failed before it got this far.
        const auto source = staged["source"].as<std::string>();
        if (real_path(source) != source) fail("{}, which was staged, now leads through a symlink", source);
        stages.push_back(
            {source, fs::Tree(open_file(source, O_PATH | O_DIRECTORY)),
             fs::Tree(open_file(store + "/upper", O_PATH | O_DIRECTORY | O_NOFOLLOW, 0, folder.get())),
             fs::StageJournal(open_file(store + "/journal", O_RDWR | O_NOFOLLOW, 0, folder.get())),
             std::chrono::nanoseconds(record["stagedSinceNs"].or_else(run.began().count())),
             open_file(store + "/work", O_PATH | O_DIRECTORY | O_NOFOLLOW, 0, folder.get()),
             staged["repository"].or_else(false)});
        if (has_one_folder && !stages.back().is_repository)
            stages.back().named_from = staged["namedFrom"].or_else(source);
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
    return reconciled(std::move(change), history);
}

std::vector<Change> changes_in(std::span<const Stage> stages) {
    std::vector<Change> changes;
    for (const Stage& stage : stages) {
        const std::set<std::string> paths = touched_paths(stage);
        std::set<std::string> holders;
        const auto first = std::ssize(changes);
        for (const std::string& path : std::views::reverse(paths)) {
            std::optional<Change> change = change_unless_moving(stage, path);
            if (!change || (is_mere_holder(*change) && !holders.contains(path))) continue;
            holders.insert(parent_path(path));
            change->name = stage.name_of(path);
            changes.push_back(std::move(*change));
        }
        std::reverse(changes.begin() + first, changes.end());
    }
    return changes;
}

bool may_hold_work(const records::Run& run) try {
    return std::ranges::any_of(open_stages(run), [](const Stage& stage) {
        const auto is_half_applied = [](const auto& entry) {
            return entry.second.applying && !entry.second.settled;
        };
        const auto is_changed = [&](const std::string& path) {
            const std::optional<Change> change = change_at(stage, path);
            return change && !is_mere_holder(*change);
        };
        return std::ranges::any_of(stage.journal.all(), is_half_applied) ||
               std::ranges::any_of(touched_paths(stage), is_changed);
    });
} catch (const std::runtime_error&) {
    return true;
}

}  // namespace runcell::stage
