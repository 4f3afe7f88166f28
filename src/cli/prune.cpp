#include <sys/file.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/duration.h"
#include "container/user_namespace.h"
#include "stage/changes.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {
    {"older-than", "", "DURATION", "only runs that began this long ago (default 30d)"},
    {"all", "a", "", "runs of any age"},
    {"force", "f", "", "also those with changes that were neither applied nor dropped"}};

int prune(const Invocation& call) {
    using std::chrono::days;
    const bool all = call.arguments.on("all");
    if (all && call.arguments.given("older-than")) fail("give --all or --older-than, not both");
    const auto newest = wall_time() - read_duration(call.arguments, "older-than").value_or(days(30));
    container::become_own_root();  // A workload can leave files that their owner may not read.
    std::size_t removed = 0, kept = 0;
    for (const records::Run& run : records::Run::all(call.settings.records)) {
        if ((!all && run.began() > newest) || run.is_going_on()) continue;
        const Fd lock = run.lock_stages(LOCK_EX);
        if (!call.arguments.on("force") && stage::may_hold_work(run)) {
            ++kept;
        } else {
            run.remove();
            ++removed;
        }
    }
    print(format(
        "removed {}{}\n", removed,
        kept == 0
            ? ""
            : format("; kept {} with changes that were neither applied nor dropped (see --force)", kept)));
    return 0;
}

}  // namespace

constexpr Command prune_command{"prune", "", "remove old run records, with their stages", prune, flags, 0, 0};

}  // namespace runcell::cli
