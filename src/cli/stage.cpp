#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/glob.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/command.h"
#include "cli/pager.h"
#include "cli/stage_prompt.h"
#include "container/user_namespace.h"
#include "stage/apply.h"
#include "stage/diff.h"
#include "stage/finding.h"
#include "stage/listing.h"
#include "stage/outline.h"
#include "stage/patch.h"

namespace runcell::cli {
namespace {

using records::Run;
using stage::Change;
using Originals = stage::Leftovers::Originals;

constexpr Flag flags[] = {
    {"json", "", "", "for list and diff: print JSON"},
    {"stat", "", "", "for diff: count each file's lines instead"},
    {"exclude", "x", "GLOB", "leave out the changes that match"},
    {"commits", "", "", "only the commits that the run made, with their files"},
    {"interactive", "i", "", "for apply: show each change, and ask"},
    {"force", "f", "", "for apply: also take conflicts, and keep your version beside each"},
    {"dry-run", "n", "", "for apply: check and list, and change nothing"}};

struct Review {
    const Arguments& arguments;
    const Run& run;
    const std::vector<stage::Stage>& stages;
    std::vector<std::string> paths;

    bool is_of_everything() const {
        return paths.empty() && !arguments.given("exclude") && !arguments.on("commits");
    }

    // Why its changes cannot be taken unseen, if they cannot.
    std::optional<std::string> doubt() const {
        const Json record = run.record();
        if (!paths.empty() || run.is_going_on() || Field(record)["stagesSynced"].or_else(true))
            return std::nullopt;
        return "the run was cut off before all that it wrote was on the disk, so files may be incomplete; "
               "read "
               "the diff, then name the paths to take (`.` for all)";
    }
};

std::function<bool(const Change&)> not_excluded(const Review& review) {
    std::map<const stage::Stage*, std::vector<Glob>> globs;
    const std::string here = review.arguments.given("exclude") ? absolute_path(".") : "";
    for (const stage::Stage& stage : review.stages) {
        std::vector<Glob>& its = globs[&stage];
        for (const std::string& text : review.arguments.values("exclude")) {
            if (text.starts_with("..") && !is_within(here, stage.source)) continue;
            its.push_back(within("--exclude", [&] { return Glob::parse_in(stage.source, text, here); }));
        }
    }
    return
        [globs](const Change& change) { return !any_covers(globs.at(change.stage), change.path_in_tree()); };
}

stage::Selection selection_among(const std::vector<Change>& changes, const Review& review) {
    stage::Selection selection{
        .paths = review.paths, .wants = not_excluded(review), .force = review.arguments.on("force")};
    if (!review.arguments.on("commits")) return selection;
    const auto commits = std::make_shared<stage::Commits>(review.stages, changes);
    if (commits->empty()) fail("--commits: the run made none");
    for (const Change& change : stage::choose(changes, selection)) {
        if (std::ranges::count(commits->changed_since(), change.host_path()) > 0)
            fail("--commits: {0} was changed again after it was committed: apply {0} first, or --exclude it",
                 change.name);
    }
    selection.wants = [commits, wanted = selection.wants](const Change& change) {
        return wanted(change) && (commits->is_in_repository(change) || commits->is_committed(change));
    };
    return selection;
}

// For a person. Programs get every change by itself.
struct Outline {
    Outline(const Review& review, const std::vector<Change>& all, const std::vector<Change>& chosen)
        : commits(review.stages, is_on_terminal() ? all : std::vector<Change>()),
          items(is_on_terminal() ? stage::outline_of(chosen, commits, review.paths)
                                 : stage::unfolded(chosen)) {}

    std::string joined(const auto& describe) const {
        std::string text;
        for (const stage::OutlineItem& item : items) text += describe(item, commits);
        return text;
    }

    stage::Commits commits;
    std::vector<stage::OutlineItem> items;
};

void list(const Review& review) {
    const std::vector<Change> all = stage::changes_in(review.stages),
                              chosen = stage::choose(all, selection_among(all, review));
    print(review.arguments.on("json") ? stage::changes_as_json(chosen).pretty()
                                      : Outline(review, all, chosen).joined(stage::lines_for));
}

// Where the patch's paths start. Of several staged folders, only the one that the user is in can serve.
std::string folder_of_patch(const Review& review, const stage::Batch& batch) {
    for (const stage::Stage& stage : review.stages) {
        const auto is_its = [&](const Change& change) { return change.stage == &stage; };
        const auto held_back_is_its = [&](const auto& held) { return is_its(held.first); };
        if (!stage.named_from.empty() ||
            (is_within(absolute_path("."), stage.source) && std::ranges::all_of(batch.changes, is_its) &&
             std::ranges::all_of(batch.held_back, held_back_is_its)))
            return stage.source;
    }
    if (!batch.changes.empty()) log::warning("the run staged several folders: this diff applies only in /");
    return "/";
}

// Made whole before any is printed, since git would take the start of one that failed for all of it.
void print_patch(const Review& review, const stage::Batch& batch) {
    stage::Patch patch = stage::make_patch(batch, folder_of_patch(review, batch));
    if (const auto changed = stage::conflicts_in(batch); !changed.empty())
        patch.make_git_refuse(format("a conflict: {} changed since the run began", stage::first_of(changed)));
    if (const auto doubt = review.doubt(); doubt && !batch.changes.empty()) patch.make_git_refuse(*doubt);
    for (const std::string& warning : patch.warnings) log::warning(warning);
    for (const std::string& piece : patch.pieces) print(piece);
}

void print_diff_as_json(const std::vector<Change>& changes) {
    Json all = Json::array();
    for (const Change& change : changes) {
        Json entry = stage::changes_as_json({change}).items().front();
        entry["diff"] = stage::plain_json(stage::diff_for_review(change));
        all.push_back(std::move(entry));
    }
    print(all.pretty());
}

void diff_as_it_is(const Review& review) {
    const std::vector<Change> all = stage::changes_in(review.stages);
    const stage::Selection selection = selection_among(all, review);
    const bool counts = review.arguments.on("stat");
    if (review.arguments.on("json")) return print_diff_as_json(stage::choose(all, selection));
    if (!counts && !is_on_terminal()) return print_patch(review, stage::plan_batch(all, selection));
    const Outline outline(review, all, stage::choose(all, selection));
    page(counts ? stage::statistics_for(outline.items, outline.commits)
                : stage::for_terminal(outline.joined(stage::diff_for), wants_colour()));
}

// A run that is going on may remove a file between the listing and the reading. Nothing has been printed
// then.
void diff(const Review& review) {
    for (int attempts = 20;;) {
        try {
            return diff_as_it_is(review);
        } catch (const SystemError& error) {
            if (--attempts == 0 || error.code() != ENOENT) throw;
        }
    }
}

void apply(const Review& review) {
    const bool dry_run = review.arguments.on("dry-run");
    if (!dry_run) stage::recover(review.stages, Originals::discard);
    const std::vector<Change> all = stage::changes_in(review.stages);
    stage::Selection selection = selection_among(all, review);
    const bool asks = review.arguments.on("interactive");
    if (asks) selection = ask_for_each(all, stage::Commits(review.stages, all), std::move(selection));
    const stage::Batch batch = stage::plan_batch(all, selection);
    if (const auto doubt = review.doubt(); doubt && !asks && !batch.changes.empty())
        fail("nothing was applied: {}", *doubt);
    stage::refuse_conflicts(batch);
    const std::string report = Outline(review, all, batch.changes).joined(stage::lines_for);
    if (!dry_run) stage::apply(batch);
    print(report);
    for (const auto& [change, reason] : batch.held_back)
        log::warning(format("{} was left out: {}", change.name, reason));
}

void drop(const Review& review) {
    stage::recover(review.stages, Originals::keep);
    if (review.is_of_everything()) return review.run.remove_stages();
    const std::vector<Change> all = stage::changes_in(review.stages);
    stage::give_up(stage::choose(all, selection_among(all, review)));
}

void announce(const stage::MeantRun& meant, bool with_earlier) {
    const Json document = meant.run.record();
    const Field record(document);
    const std::string line = format("the run {} ({}): {}", record["id"].as<std::string>(), meant.run.name(),
                                    join(record["command"].list<std::string>(), " ").substr(0, 60));
    write_all(STDERR_FILENO, format("runcell: {}\n", printable(line)));
    std::vector<std::string> earlier;
    for (const Run& run : meant.earlier) {
        if (with_earlier && stage::may_hold_work(run)) earlier.push_back(run.name());
    }
    if (!earlier.empty())
        write_all(STDERR_FILENO, format("runcell: earlier runs that also have changes: {}\n",
                                        printable(stage::first_of(earlier))));
}

std::string named_from(const std::vector<stage::Stage>& stages) {
    const auto main =
        std::ranges::find(stages, false, [](const stage::Stage& stage) { return stage.named_from.empty(); });
    return main != stages.end() ? main->named_from : stages.front().source;
}

// From the current folder if that is staged, and otherwise from the one that is.
std::string resolve(const std::string& path, const std::vector<stage::Stage>& stages) {
    std::string here = absolute_path(path);
    const auto holds_it = [&](const stage::Stage& stage) { return is_within(here, stage.source); };
    return path.starts_with('/') || stages.empty() || std::ranges::any_of(stages, holds_it)
               ? here
               : join_path(named_from(stages), path);
}

int stage(const Invocation& call) {
    constexpr Named<void (*)(const Review&)> actions[] = {
        {"list", list}, {"diff", diff}, {"apply", apply}, {"drop", drop}};
    const auto action = Field(Json(call.id())).one_of(actions, "action");
    const bool only_looks = action == list || action == diff;
    if (call.arguments.on("json") && !only_looks) fail("--json is for list and diff");
    if (call.arguments.on("stat") && (action != diff || call.arguments.on("json")))
        fail("--stat is for diff, without --json");
    for (const char* flag : {"dry-run", "force", "interactive"}) {
        if (call.arguments.on(flag) && action != apply) fail("--{} is for apply", flag);
    }
    container::become_own_root();  // A workload can leave files that their owner may not read.

    std::vector<std::string> paths(call.arguments.operands().begin() + 1, call.arguments.operands().end());
    const stage::MeantRun meant = stage::find_meant_run(call.settings.records, paths);
    const Run& run = meant.run;
    if (!meant.is_plain) announce(meant, action == list);
    if (run.is_going_on()) {
        if (!only_looks) fail("the run {} is still going on", run.name());
        write_all(STDERR_FILENO, "runcell: the run is still going on, so a file may be half written\n");
    }
    const Fd lock = run.lock_stages(only_looks ? LOCK_SH : LOCK_EX);
    if (!lock) fail("the run {} has no stage: it made none, or that was dropped", run.name());

    std::vector<stage::Stage> stages;
    try {
        stages = stage::open_stages(run);
    } catch (const std::runtime_error&) {
        if (action != drop || !Review{call.arguments, run, stages, paths}.is_of_everything())
            throw;  // Its folder may be gone.
    }
    for (std::string& path : paths) path = resolve(path, stages);
    action({call.arguments, run, stages, paths});
    return 0;
}

}  // namespace

constexpr Command stage_command{"stage",
                                "list|diff|apply|drop [ID] [PATH...]",
                                "review what a staged run changed, and keep or discard it",
                                stage,
                                flags,
                                1,
                                Command::any_number - 1};

}  // namespace runcell::cli
