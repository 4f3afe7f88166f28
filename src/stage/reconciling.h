// Sorting out a path that both the run and the user seem to have changed.
#pragma once

#include "stage/changes.h"

namespace runcell::stage {

// The change, no longer a conflict if the user's side has the same contents as before or can be merged with
// it. None if it turns out that the run has nothing to add.
std::optional<Change> reconciled(Change change, const fs::StageJournal::History& history);

// Whether the original may be newer than what the workload read of it.
bool is_original_in_doubt(const Change& change, const fs::StageJournal::History& history);

}  // namespace runcell::stage
