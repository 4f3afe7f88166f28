#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/command.h"
#include "container/user_namespace.h"
#include "runtime/stage/apply.h"
#include "runtime/stage/listing.h"

namespace runcell::cli {
namespace {

using runtime::Change;
using runtime::Run;

constexpr Flag flags[] = {{"json", "", "", "for list and diff: print JSON"},
                          {"dry-run", "n", "", "for apply: check and list, and change nothing"}};

struct Review {
    const Arguments& arguments;
    const Run& run;
    const std::vector<runtime::Stage>& stages;
    std::vector<std::string> paths;

    std::vector<Change> chosen() const { return runtime::choose(runtime::changes_in(stages), paths); }
};

void list(const Review& review) {
    const std::vector<Change> changes = review.chosen();
    if (review.arguments.on("json")) return print(runtime::changes_as_json(changes).pretty());
    for (const Change& change : changes) print(runtime::line_for(change));
}

void diff(const Review& review) {
    Json all = Json::array();
    for (const Change& change : review.chosen()) {
        const std::string text = runtime::unified_diff(change);
        if (review.arguments.on("json")) {
            Json entry = runtime::changes_as_json({change}).items().front();
            entry["diff"] = runtime::plain_json(text);
            all.push_back(std::move(entry));
        } else {
            print(::isatty(STDOUT_FILENO) == 1 ? runtime::coloured_for_terminal(text) : text);
        }
    }
    if (review.arguments.on("json")) print(all.pretty());
}

void apply(const Review& review) {
    const runtime::Batch batch = runtime::plan_batch(runtime::changes_in(review.stages), review.paths);
    if (!review.arguments.on("dry-run")) runtime::apply(batch);
    for (const Change& change : batch.changes) print(runtime::line_for(change));
    for (const auto& [change, reason] : batch.held_back)
        log::warning(format("{} was left out: {}", change.name, reason));
}

void drop(const Review& review) {
    for (const runtime::Stage& stage : review.stages) runtime::remove_drafts(stage);
    review.paths.empty() ? review.run.remove_stages() : runtime::give_up(review.chosen());
}

// Takes its id from the front of `operands`, if it is there.
Run find_run(const std::string& records, std::vector<std::string>& operands) {
    if (std::optional<Run> named = operands.empty() ? std::nullopt : Run::find(records, operands.front())) {
        operands.erase(operands.begin());
        return std::move(*named);
    }
    for (Run& run : Run::all(records)) {
        const Json record = run.record();
        if (!Field(record)["stages"].items().empty()) return std::move(run);
    }
    fail("no run in {} has staged a folder: `runcell try` does", records);
}

// From the current folder if that is staged, and otherwise from the one that is.
std::string resolve(const std::string& path, const std::vector<runtime::Stage>& stages) {
    std::string here = absolute_path(path);
    const auto holds_it = [&](const runtime::Stage& stage) { return is_within(here, stage.source); };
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
    const Run run = find_run(call.settings.records, paths);
    if (run.is_going_on()) fail("the run {} is still going on", run.name());
    const Fd lock = run.stage_folder();
    if (!lock) fail("the run {} has no stage: it made none, or that was dropped", run.name());
    check(uninterrupted([&] { return ::flock(lock.get(), only_looks ? LOCK_SH : LOCK_EX); }),
          "lock the stage");

    std::vector<runtime::Stage> stages;
    try {
        stages = runtime::open_stages(run);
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
