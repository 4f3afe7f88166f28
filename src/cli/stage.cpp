#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/command.h"
#include "container/user_namespace.h"
#include "stage/apply.h"
#include "stage/diff.h"
#include "stage/finding.h"
#include "stage/listing.h"
#include "stage/patch.h"

namespace runcell::cli {
namespace {

using records::Run;
using stage::Change;
using Originals = stage::Leftovers::Originals;

constexpr Flag flags[] = {{"json", "", "", "for list and diff: print JSON"},
                          {"dry-run", "n", "", "for apply: check and list, and change nothing"}};

struct Review {
    const Arguments& arguments;
    const Run& run;
    const std::vector<stage::Stage>& stages;
    std::vector<std::string> paths;

    std::vector<Change> chosen() const { return stage::choose(stage::changes_in(stages), paths); }
    stage::Batch batch() const { return stage::plan_batch(stage::changes_in(stages), paths); }

    // Why its changes cannot be taken unseen, if they cannot.
    std::optional<std::string> doubt() const {
        const Json record = run.record();
        if (!paths.empty() || Field(record)["stagesSynced"].or_else(true)) return std::nullopt;
        return "the run was cut off before all that it wrote was on the disk, so files may be incomplete; "
               "read "
               "the diff, then name the paths to take (`.` for all)";
    }
};

void list(const Review& review) {
    const std::vector<Change> changes = review.chosen();
    if (review.arguments.on("json")) return print(stage::changes_as_json(changes).pretty());
    for (const Change& change : changes) print(stage::line_for(change));
}

// Where the patch's paths start. Of several staged folders, only the one that the user is in can serve.
std::string folder_of_patch(const Review& review, const stage::Batch& batch) {
    if (review.stages.size() == 1) return review.stages.front().source;
    for (const stage::Stage& stage : review.stages) {
        const auto is_its = [&](const Change& change) { return change.stage == &stage; };
        const auto held_back_is_its = [&](const auto& held) { return is_its(held.first); };
        if (is_within(absolute_path("."), stage.source) && std::ranges::all_of(batch.changes, is_its) &&
            std::ranges::all_of(batch.held_back, held_back_is_its))
            return stage.source;
    }
    if (!batch.changes.empty()) log::warning("the run staged several folders: this diff applies only in /");
    return "/";
}

// Made whole before any is printed, since git would take the start of one that failed for all of it.
void print_patch(const Review& review) {
    const stage::Batch batch = review.batch();
    stage::Patch patch = stage::make_patch(batch, folder_of_patch(review, batch));
    if (const auto changed = stage::conflicts_in(batch); !changed.empty())
        patch.make_git_refuse(format("a conflict: {} changed since the run began", stage::first_of(changed)));
    if (const auto doubt = review.doubt(); doubt && !batch.changes.empty()) patch.make_git_refuse(*doubt);
    for (const std::string& warning : patch.warnings) log::warning(warning);
    for (const std::string& piece : patch.pieces) print(piece);
}

void diff(const Review& review) {
    const bool json = review.arguments.on("json");
    if (!json && ::isatty(STDOUT_FILENO) != 1) return print_patch(review);
    Json all = Json::array();
    for (const Change& change : review.chosen()) {
        const std::string text = stage::diff_for_review(change);
        if (json) {
            Json entry = stage::changes_as_json({change}).items().front();
            entry["diff"] = stage::plain_json(text);
            all.push_back(std::move(entry));
        } else {
            print(stage::coloured_for_terminal(text));
        }
    }
    if (json) print(all.pretty());
}

void apply(const Review& review) {
    const bool dry_run = review.arguments.on("dry-run");
    if (!dry_run) stage::recover(review.stages, Originals::discard);
    const stage::Batch batch = review.batch();
    if (const auto doubt = review.doubt(); doubt && !batch.changes.empty())
        fail("nothing was applied: {}", *doubt);
    stage::refuse_conflicts(batch);
    if (!dry_run) stage::apply(batch);
    for (const Change& change : batch.changes) print(stage::line_for(change));
    for (const auto& [change, reason] : batch.held_back)
        log::warning(format("{} was left out: {}", change.name, reason));
}

void drop(const Review& review) {
    stage::recover(review.stages, Originals::keep);
    review.paths.empty() ? review.run.remove_stages() : stage::give_up(review.chosen());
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

// From the current folder if that is staged, and otherwise from the one that is.
std::string resolve(const std::string& path, const std::vector<stage::Stage>& stages) {
    std::string here = absolute_path(path);
    const auto holds_it = [&](const stage::Stage& stage) { return is_within(here, stage.source); };
    return path.starts_with('/') || stages.empty() || std::ranges::any_of(stages, holds_it)
               ? here
               : join_path(stages.front().source, path);
}

int stage(const Invocation& call) {
    constexpr Named<void (*)(const Review&)> actions[] = {
        {"list", list}, {"diff", diff}, {"apply", apply}, {"drop", drop}};
    const auto action = Field(Json(call.id())).one_of(actions, "action");
    const bool only_looks = action == list || action == diff;
    if (call.arguments.on("json") && !only_looks) fail("--json is for list and diff");
    if (call.arguments.on("dry-run") && action != apply) fail("--dry-run is for apply");
    container::become_own_root();  // A workload can leave files that their owner may not read.

    std::vector<std::string> paths(call.arguments.operands().begin() + 1, call.arguments.operands().end());
    const stage::MeantRun meant = stage::find_meant_run(call.settings.records, paths);
    const Run& run = meant.run;
    if (!meant.is_plain) announce(meant, action == list);
    if (run.is_going_on()) fail("the run {} is still going on", run.name());
    const Fd lock = run.lock_stages(only_looks ? LOCK_SH : LOCK_EX);
    if (!lock) fail("the run {} has no stage: it made none, or that was dropped", run.name());

    std::vector<stage::Stage> stages;
    try {
        stages = stage::open_stages(run);
    } catch (const std::runtime_error&) {
        if (action != drop || !paths.empty()) throw;  // Its folder may be gone.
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
