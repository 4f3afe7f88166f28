// Changes as text and as JSON. Names and contents are the workload's, and stay text.
#pragma once

#include "stage/changes.h"

namespace runcell::stage {

std::string line_for(const Change& change);

std::string first_of(std::vector<std::string> names);  // "a, b and 30 more"

Json changes_as_json(const std::vector<Change>& changes);
Json count_changes(const std::vector<Change>& changes);
std::string summarize(const Json& counts);  // "2 added, 1 deleted"

// Escapes all that a terminal might obey, but for the characters that are `kept`.
std::string printable_but(std::string_view text, std::string_view kept);

Json plain_json(std::string_view text);  // JSON has no way to spell bytes that are not UTF-8.

}  // namespace runcell::stage
