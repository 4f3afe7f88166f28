#include "stage/finding.h"

#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/field.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "stage/changes.h"

namespace runcell::stage {
namespace {

struct Candidate {
    records::Run run;
    std::string folder;  // The one of its own that holds the current folder, if any does.
};

// A run that worked in a staged folder belongs to that alone, whatever else it staged.
std::string own_folder_holding(const records::Run& run, const std::string& here) try {
    const Json document = run.record();
    const Field record(document);
    std::vector<Field> stages = record["stages"].items();
    const auto lies_elsewhere = [&](const Field& stage) {
        const auto folder = record["folder"].or_else<std::string>();
        return stage["destination"].as<std::string>() != folder &&
               stage["namedFrom"].or_else<std::string>() != folder;
    };
    if (!std::ranges::all_of(stages, lies_elsewhere)) std::erase_if(stages, lies_elsewhere);
    std::string nearest;
    for (const Field& stage : stages) {
        const auto source = stage["source"].as<std::string>();
        if (is_within(here, source) && source.size() > nearest.size()) nearest = source;
    }
    return nearest;
} catch (const std::runtime_error& error) {
    log::warning(error.what());
    return {};
}

// One that failed or was killed sooner has nothing to pass on.
bool got_its_stages(const records::Run& run) {
    if (Field(run.record())["from"]) return run.has_resumed();
    return run.is_going_on() || run.root_folder() || run.stage_folder();
}

bool is_path_in_stage(const records::Run& run, const std::string& path) try {
    return std::ranges::any_of(open_stages(run), [&](const Stage& stage) {
        return is_within(path, stage.source) &&
               stage.upper.find(join_path("/", path.substr(stage.source.size())));
    });
} catch (const std::runtime_error&) {
    return false;
}

}  // namespace

std::set<std::string> continued_among(const std::vector<records::Run>& runs) {
    std::set<std::string> names;
    for (const records::Run& run : runs) {
        if (run.has_resumed()) names.insert(Field(run.record())["from"].or_else<std::string>());
    }
    return names;
}

records::Run find_run_to_continue(const std::string& records, const std::string& id) {
    const std::string here = real_path(".");
    std::optional<records::Run> chosen;
    std::string nearest;
    bool is_known = false;
    for (records::Run& run : records::Run::all(records)) {
        if (!id.empty() && !run.is_called(id)) continue;
        is_known = true;
        std::string folder = own_folder_holding(run, here);
        if (folder.size() <= nearest.size() || !got_its_stages(run)) continue;
        nearest = std::move(folder);
        chosen = std::move(run);
    }
    if (!chosen && id.empty()) fail("no run in {} has staged this folder", records);
    if (!chosen) fail("{} {}", is_known ? "this folder was not staged by the run" : "there is no run", id);
    if (chosen->is_going_on()) fail("the run {} is still going on", chosen->name());
    return std::move(*chosen);
}

MeantRun find_meant_run(const std::string& records, std::vector<std::string>& operands) {
    char current[PATH_MAX];
    const std::string here = ::getcwd(current, sizeof current) != nullptr ? current : "";  // It may be gone.
    const auto is_named = [&](const records::Run& run) {
        return !operands.empty() && run.is_called(operands.front());
    };
    std::vector<records::Run> runs = records::Run::all(records);
    const std::set<std::string> continued = continued_among(runs);
    const auto namesakes = std::ranges::count_if(runs, is_named);

    // A project inside another is a folder of its own once it has had a run.
    std::vector<Candidate> candidates;
    std::string nearest;
    for (records::Run& run : runs) {
        if (namesakes == 1 && run.name() == operands.front()) {
            operands.erase(operands.begin());
            return {std::move(run), {}, true};
        }
        std::string folder = own_folder_holding(run, here);
        if (folder.size() > nearest.size()) nearest = folder;
        candidates.push_back({std::move(run), std::move(folder)});
    }
    std::vector<records::Run> local, named_local, named_elsewhere;
    for (auto& [run, folder] : candidates) {
        const bool is_local = !folder.empty() && folder == nearest;
        if (continued.contains(run.name()) && !is_named(run)) continue;
        if (is_named(run)) {
            (is_local ? named_local : named_elsewhere).push_back(std::move(run));
        } else if (is_local) {
            local.push_back(std::move(run));
        }
    }

    if (namesakes > 0 && named_local.empty() && !local.empty()) {
        const std::string path = join_path(here, operands.front());
        if (exists(path) ||
            std::ranges::any_of(local, [&](const records::Run& run) { return is_path_in_stage(run, path); }))
            fail("{0} is both a path here and a run of another folder: say ./{0} or {1}", operands.front(),
                 named_elsewhere.front().name());
    }
    if (namesakes > 0) operands.erase(operands.begin());
    std::vector<records::Run>& meant = namesakes == 0        ? local
                                       : named_local.empty() ? named_elsewhere
                                                             : named_local;
    if (meant.empty())
        fail(
            "no run in {} has staged this folder: `runcell try` does, and `runcell record --list` has the "
            "ids of "
            "other runs",
            records);
    auto chosen =
        meant.size() == 1 ? meant.begin() : std::ranges::find_if(meant, [&](const records::Run& run) {
            return !continued.contains(run.name()) && may_hold_work(run);
        });
    if (chosen == meant.end()) return {std::move(meant.front()), {}, false};
    records::Run run = std::move(*chosen);
    meant.erase(meant.begin(), ++chosen);
    return {std::move(run), std::move(meant), namesakes == 1};
}

}  // namespace runcell::stage
