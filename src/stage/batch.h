// Which of a stage's changes an apply takes, and what forbids it.
#pragma once

#include "stage/changes.h"

namespace runcell::stage {

// Those at or below `paths`, which are absolute, or all if there are none. Refuses a path that has none.
std::vector<Change> choose(const std::vector<Change>& changes, const std::vector<std::string>& paths);

struct Batch {
    std::vector<Change> changes;
    std::vector<std::pair<Change, std::string>> held_back;  // Each with the reason.
};

// What applying those paths takes.
Batch plan_batch(const std::vector<Change>& changes, const std::vector<std::string>& paths);

bool is_as_planned(const Change& change);  // The folder underneath still has its `before`.

// These look at the folder as it is now.
std::vector<std::string> conflicts_in(const Batch& batch);
void refuse_conflicts(const Batch& batch);  // Those, and files that are open for writing.

}  // namespace runcell::stage
