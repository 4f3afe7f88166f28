// What a run's record says, when it begins and when it ends. docs/records.md has the keys.
#pragma once

#include "executor/executor.h"
#include "executor/exit_status.h"
#include "oci/spec.h"
#include "protocol/supervisor.h"
#include "records/store.h"
#include "settings/settings.h"

namespace runcell::records {

struct RunFacts {
    const std::string& id;
    const oci::Spec& spec;
    const std::string& bundle;
    std::optional<std::chrono::nanoseconds> timeout;
};

// Of a container that has stopped, and has not been deleted.
struct Ending {
    executor::Executor& executor;
    executor::Subject subject;
    std::optional<executor::ExitStatus> exit;
    int status = 0;  // As `wait` gives it, which after a deadline is not the exit's.
};

Json opening_record(const Settings& settings, const RunFacts& facts, std::chrono::nanoseconds now);
void add_readiness(Json& record, const protocol::Readiness& ready);
void add_ending(Json& record, const Ending& ending);

}  // namespace runcell::records
