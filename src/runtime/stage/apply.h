// Bringing a stage's changes into the folder underneath, or giving them up.
#pragma once

#include "runtime/stage/changes.h"

namespace runcell::runtime {

// Those at or below `paths`, which are absolute, or all if there are none. Refuses a path that has none.
std::vector<Change> choose(const std::vector<Change>& changes, const std::vector<std::string>& paths);

struct Batch {
    std::vector<Change> changes;
    std::vector<std::pair<Change, std::string>> held_back;  // Each with the reason.
};

// What applying those paths takes. Refuses it all if any of it conflicts.
Batch plan_batch(const std::vector<Change>& changes, const std::vector<std::string>& paths);

// If it is cut short, each file is whole, old or new, and the same batch can be planned and applied again.
void apply(const Batch& batch);

void give_up(const std::vector<Change>& changes);
void remove_drafts(const Stage& stage);  // Those that an apply left when it was cut short.

}  // namespace runcell::runtime
