// Clones of a checkpoint, timed until their workload answers.
#pragma once

#include "test/bench/subjects.h"

namespace runcell::bench {

std::vector<Subject> restore_group();
std::vector<Subject> python_group();

// Damages a checkpoint's memory past the check at its opening. The sample says whether every mode then
// failed.
Json run_negative_control_of_clones();

}  // namespace runcell::bench
