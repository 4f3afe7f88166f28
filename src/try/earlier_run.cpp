#include "try/earlier_run.h"

#include <sys/file.h>

#include "base/error.h"
#include "base/field.h"
#include "base/file.h"
#include "stage/finding.h"
#include "stage/inheriting.h"

namespace runcell::trying {

EarlierRun::EarlierRun(const std::string& records, const std::string& id)
    : run_(stage::find_run_to_continue(records, id)),
      lock_(run_.lock_stages(LOCK_SH)),
      record_(run_.record()),
      stages_(stage::open_stages(run_)) {
    const std::string here = real_path(".");
    for (const Field& staged : Field(record_)["stages"].items()) {
        const auto source = staged["source"].as<std::string>();
        if (is_within(here, source) && source.size() > staged_folder_.size()) staged_folder_ = source;
    }
}

Json EarlierRun::root_for(const Json& asked) const {
    const Json* had = record_.find("root");
    if (had == nullptr) return asked;
    if (Field(asked) && asked.dump() != had->dump())
        fail("the run {} had another root, {}: leave out --rootfs and --image to go on in that", run_.name(),
             had->dump());
    return *had;
}

std::vector<std::string> EarlierRun::hidden_globs() const {
    return Field(record_)["hide"].list<std::string>();
}

void EarlierRun::check_nothing_is_left_behind(const std::vector<TryMount>& mounts) const {
    for (const stage::Stage& stage : stages_) {
        const auto stages_it = [&](const TryMount& mount) {
            return mount.access == TryMount::Access::staged && mount.source == stage.source;
        };
        if (std::ranges::none_of(mounts, stages_it) && !stage::changes_in({&stage, 1}).empty())
            fail("the run {} also has changes to {}: stage that again with --mount, or apply or drop them",
                 run_.name(), stage.source);
    }
}

void EarlierRun::add_to_record(Json& record) const {
    record["from"] = run_.name();
    record["fromSynced"] = stages_.empty() || Field(record_)["stagesSynced"].or_else(true);
}

void EarlierRun::pass_changes_to(const std::string& source, const Fd& fresh) const {
    stage::inherit_changes(stages_, source, fresh);
}

}  // namespace runcell::trying
