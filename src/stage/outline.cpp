#include "stage/outline.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "fs/stage/git_index.h"
#include "git/repository.h"
#include "stage/diff.h"
#include "stage/listing.h"

namespace runcell::stage {
namespace {

using Kind = OutlineItem::Kind;

// Git refuses to be asked about a path below a symlink.
bool may_ask_about(const Change& change, const std::vector<std::string>& links) {
    return !change.is_in_git() && change.path != "/" && !is_within_any(parent_path(change.path), links);
}

// By the host's path of each ignored change: the topmost folder that is ignored, or else the one that it is
// in.
void fold_ignored(const Stage& stage, const std::vector<Change>& changes,
                  std::map<std::string, std::string>& folds) try {
    const std::optional<git::Repository> repository = git::find_repository(stage.source);
    if (!repository) return;
    const auto as_git_has_it = [&](const std::string& path, bool is_folder) {
        return relative_path(join_path(stage.source, path), repository->top) + (is_folder ? "/" : "");
    };
    std::vector<std::string> links;
    std::vector<const Change*> asked;
    std::set<std::string> questions;
    for (const Change& change : changes) {
        if (change.stage != &stage || !may_ask_about(change, links)) continue;
        const bool was_link = change.before && S_ISLNK(change.before->mode);
        if (was_link && change.is_folder()) {
            links.push_back(change.path);
            continue;
        }
        asked.push_back(&change);
        questions.insert(as_git_has_it(change.path, change.is_folder()));
        for (std::string above = parent_path(change.path);
             above != "/" && questions.insert(as_git_has_it(above, true)).second;)
            above = parent_path(above);
    }
    if (asked.empty()) return;
    const std::set<std::string> ignored =
        git::ignored_among(repository->top, {questions.begin(), questions.end()});
    const Fd index = open_if_exists(repository->own_folder + "/index", O_RDONLY);
    const fs::GitIndex tracked = index ? fs::read_git_index(index).value_or(fs::GitIndex()) : fs::GitIndex();
    for (const Change* change : asked) {
        const std::string name = as_git_has_it(change->path, change->is_folder());
        if (!ignored.contains(name) || tracked.contains(name)) continue;
        std::string folder = change->is_folder() ? change->path : parent_path(change->path);
        while (parent_path(folder) != "/" && ignored.contains(as_git_has_it(parent_path(folder), true)))
            folder = parent_path(folder);
        folds[change->host_path()] = folder;
    }
} catch (const std::runtime_error& error) {
    log::warning(format("what git ignores is not folded: {}", error.what()));
}

std::string folded_line(const OutlineItem& item) {
    constexpr std::size_t most_named = 3;
    std::vector<std::string> names;
    for (const Change& change : item.changes) {
        if (item.kind == Kind::ignored && item.changes.size() <= most_named)
            names.push_back(printable(file_name(change.path)));
    }
    const auto conflicts = std::ranges::count(item.changes, true, &Change::conflicts);
    return format("{:<9} {}/: {}{}{}\n", item.kind == Kind::ignored ? "ignored" : "git",
                  printable(item.folder), summarize(count_changes(item.changes)),
                  names.empty() ? "" : format(" ({})", join(names, ", ")),
                  conflicts == 0 ? "" : format(" ({} in conflict)", conflicts));
}

}  // namespace

std::vector<OutlineItem> unfolded(const std::vector<Change>& changes) {
    std::vector<OutlineItem> items;
    items.reserve(changes.size());
    for (const Change& change : changes) items.push_back({.changes = {change}});
    return items;
}

std::vector<OutlineItem> outline_of(const std::vector<Change>& changes, const Commits& commits,
                                    const std::vector<std::string>& named) {
    std::map<std::string, std::string> folds;
    std::set<const Stage*> seen;
    for (const Change& change : changes) {
        if (!change.stage->is_repository && seen.insert(change.stage).second)
            fold_ignored(*change.stage, changes, folds);
    }
    std::vector<OutlineItem> items = {{Kind::repository}};
    std::map<std::string, std::size_t> places;
    for (const Change& change : changes) {
        const bool is_gits = commits.accounts_for(change);
        const auto fold = commits.is_committed(change) ? folds.end() : folds.find(change.host_path());
        const std::string folder = is_gits               ? (change.stage->is_repository ? "/" : "/.git")
                                   : fold != folds.end() ? fold->second
                                                         : "";
        const std::string on_host = join_path(change.stage->source, folder);
        const auto opens_it = [&](const std::string& path) { return is_within(path, on_host); };
        if (folder.empty() || std::ranges::any_of(named, opens_it)) {
            items.push_back({.changes = {change}});
            continue;
        }
        const std::size_t place = is_gits ? 0 : places.try_emplace(on_host, items.size()).first->second;
        if (place == items.size()) items.push_back({Kind::ignored});
        if (items[place].changes.empty()) items[place].folder = change.stage->name_of(folder);
        items[place].changes.push_back(change);
    }
    if (items.front().changes.empty()) items.erase(items.begin());
    return items;
}

std::string lines_for(const OutlineItem& item, const Commits& commits) {
    if (item.kind == Kind::single) return line_for(item.changes.front());
    return (item.kind == Kind::repository ? commits.lines() : "") + folded_line(item);
}

std::string diff_for(const OutlineItem& item, const Commits& commits) {
    if (item.kind != Kind::single)
        return (item.kind == Kind::repository ? commits.log() : "# ") + folded_line(item);
    const Change& change = item.changes.front();
    const bool needs_remark = (change.conflicts || change.merged) && !change.is_folder();
    return (needs_remark ? "# " + line_for(change) : "") + diff_for_review(change);
}

std::string statistics_for(const std::vector<OutlineItem>& items, const Commits& commits) {
    constexpr std::size_t widest = 60;
    std::size_t width = 0, files = 0;
    for (const OutlineItem& item : items) {
        if (item.kind == Kind::single) width = std::clamp(item.changes.front().name.size(), width, widest);
    }
    std::string text;
    LineCounts total;
    for (const OutlineItem& item : items) {
        const Change& change = item.changes.front();
        if (item.kind != Kind::single) text += lines_for(item, commits);
        if (item.kind != Kind::single || (change.is_folder() && !(change.after && change.removes())))
            continue;
        const auto [added, removed] = count_lines(diff_for_review(change));
        text += format(" {:<{}} | {}{}\n", printable(change.name), width,
                       added + removed > 0 ? format("+{} -{}", added, removed) : std::string(change.kind()),
                       change.conflicts ? " (conflict)" : "");
        total = {total.added + added, total.removed + removed};
        ++files;
    }
    const auto plural = [](std::size_t count) { return count == 1 ? "" : "s"; };
    return text + format(" {} file{} changed, {} insertion{}(+), {} deletion{}(-)\n", files, plural(files),
                         total.added, plural(total.added), total.removed, plural(total.removed));
}

}  // namespace runcell::stage
