// What a run's record says, when it begins and when it ends. docs/records.md has the keys.
#pragma once

#include "base/phases.h"
#include "oci/spec.h"
#include "runtime/container.h"
#include "runtime/run_store.h"

namespace runcell::runtime {

struct RunFacts {
    const std::string& id;
    const oci::Spec& spec;
    const std::string& bundle;
    std::optional<std::chrono::nanoseconds> timeout;
};

// What the runtime knows once the container is ready to start.
struct Readiness {
    std::int64_t wall_time_ns = 0;
    std::string isolation;  // JSON.
    phases::Spans phases;

    void persist(Archive& archive) { archive(wall_time_ns, isolation, phases); }
};

Json opening_record(const Settings& settings, const RunFacts& facts, std::chrono::nanoseconds now);
void add_readiness(Json& record, const Readiness& ready);
void add_ending(Json& record, Container& container);       // It has stopped, and has not been deleted.
void complete_with_changes(Json& record, const Run& run);  // Its stages are synced first.

}  // namespace runcell::runtime
