// Which run a `stage` command means.
#pragma once

#include "records/store.h"

namespace runcell::stage {

struct MeantRun {
    records::Run run;
    std::vector<records::Run> earlier;  // Those that the same words would mean after it, the newest first.
    bool is_plain;                      // It was given by an id that no other run has.
};

// Of the runs that have the id at the front of `operands`, which is then taken off, or else of the current
// folder's: the latest that has changes, or failing that the latest.
MeantRun find_meant_run(const std::string& records, std::vector<std::string>& operands);

}  // namespace runcell::stage
