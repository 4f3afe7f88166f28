// Changes as text and as JSON. Names and contents are the workload's, and stay text.
#pragma once

#include "runtime/stage/changes.h"

namespace runcell::runtime {

std::string line_for(const Change& change);

Json changes_as_json(const std::vector<Change>& changes);
Json count_changes(const std::vector<Change>& changes);
std::string summarize(const Json& counts);  // "2 added, 1 deleted"

// As git writes it. The contents are as they are, so that it can be applied.
std::string unified_diff(const Change& change);
std::string coloured_for_terminal(std::string_view diff);

Json plain_json(std::string_view text);  // JSON has no way to spell bytes that are not UTF-8.

}  // namespace runcell::runtime
