// Bringing a stage's changes into the folder underneath, or giving them up.
#pragma once

#include "stage/batch.h"
#include "stage/swap.h"

namespace runcell::stage {

// Stops at a path that the user changes meanwhile. If it is cut short, each file is whole, old or new, and
// after `recover` the rest can be planned and applied.
void apply(const Batch& batch);

// Clears up after an apply that was cut short. Throws if that had displaced an edit of the user's.
void recover(const std::vector<Stage>& stages, Leftovers::Originals originals);

void give_up(const std::vector<Change>& changes);

}  // namespace runcell::stage
