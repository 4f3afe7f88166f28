// Which run a `stage` command means.
#pragma once

#include <set>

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

// The run that `try` is to go on from: the latest of this id, or with none, of the current folder.
records::Run find_run_to_continue(const std::string& records, const std::string& id);

// The names of those that a later run has gone on from. Their changes are now that run's.
std::set<std::string> continued_among(const std::vector<records::Run>& runs);

}  // namespace runcell::stage
