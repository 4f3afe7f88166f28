#include <sys/file.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/duration.h"
#include "cli/size.h"
#include "container/user_namespace.h"
#include "image/store.h"
#include "stage/changes.h"
#include "stage/finding.h"

namespace runcell::cli {
namespace {

using records::Run;

constexpr Flag flags[] = {{"older-than", "", "DURATION", "only runs that began this long ago (default 30d)"},
                          {"all", "a", "", "runs of any age"},
                          {"force", "f", "", "also those with changes that were neither applied nor dropped"},
                          {"dry-run", "n", "", "say what would be removed, and remove nothing"}};

void check_ids(const std::vector<std::string>& ids, const std::vector<Run>& runs) {
    for (const std::string& id : ids) {
        const auto is_named = [&](const Run& run) { return run.is_called(id); };
        const auto count = std::ranges::count_if(runs, is_named);
        if (count == 0) fail("there is no run {}", id);
        if (count > 1)
            fail("{} runs are called {}: give the full name, from `runcell record --list`", count, id);
        if (std::ranges::find_if(runs, is_named)->is_going_on()) fail("the run {} is still going on", id);
    }
}

int prune(const Invocation& call) {
    using std::chrono::days;
    const std::vector<std::string>& ids = call.arguments.operands();
    const bool all = call.arguments.on("all"), dry_run = call.arguments.on("dry-run");
    if (int{all} + int{call.arguments.given("older-than")} + int{!ids.empty()} > 1)
        fail("give one of --all, --older-than and ids");
    const auto newest = wall_time() - read_duration(call.arguments, "older-than").value_or(days(30));
    container::become_own_root();  // A workload can leave files that their owner may not read.
    const std::vector<Run> runs = Run::all(call.settings.records);
    check_ids(ids, runs);
    const std::set<std::string> continued = stage::continued_among(runs);
    std::size_t removed = 0, kept = 0;
    std::set<std::string> images_in_use;
    for (const Run& run : runs) {
        const bool is_meant =
            ids.empty() ? all || run.began() <= newest
                        : std::ranges::any_of(ids, [&](const std::string& id) { return run.is_called(id); });
        const bool is_due = is_meant && !run.is_going_on();
        const Fd lock = is_due ? run.lock_stages(LOCK_EX) : Fd();
        const bool has_work = is_due && !call.arguments.on("force") && !continued.contains(run.name()) &&
                              stage::may_hold_work(run);
        if (!is_due || has_work) {
            kept += has_work ? 1 : 0;
            if (run.root_folder())
                images_in_use.insert(Field(run.record())["root"]["image"].or_else<std::string>());
            continue;
        }
        dry_run ? print(format("{} {}\n", printable(run.name()), format_size(run.bytes_on_disk())))
                : run.remove();
        ++removed;
    }
    const std::size_t images =
        ids.empty() ? image::Store(call.settings.records).remove_all_but(images_in_use, dry_run) : 0;
    print(format(
        "{} {}{}{}\n", dry_run ? "would remove" : "removed", removed,
        images == 0 ? "" : format(", and {} image{}", images, images == 1 ? "" : "s"),
        kept == 0
            ? ""
            : format("; kept {} with changes that were neither applied nor dropped (see --force)", kept)));
    return !ids.empty() && kept > 0 ? 1 : 0;
}

}  // namespace

constexpr Command prune_command{
    "prune", "[ID...]", "remove run records, with their stages", prune, flags, 0, Command::any_number - 1};

}  // namespace runcell::cli
