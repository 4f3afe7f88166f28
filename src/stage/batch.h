// Which of a stage's changes an apply takes, and what forbids it.
#pragma once

#include "stage/changes.h"

namespace runcell::stage {

inline constexpr std::string_view project_file = ".runcell.json";

struct Selection {
    std::vector<std::string> paths;  // Absolute. Only what is at or below them, unless there are none.
    std::vector<std::string> named =
        paths;  // What is held back unless it is named, is taken if it is among these.
    std::function<bool(const Change&)> wants = [](const Change&) { return true; };
    bool force = false;
};

// Refuses a path that has no change.
std::vector<Change> choose(const std::vector<Change>& changes, const Selection& selection);

std::string reason_to_hold_back(const Change& change,
                                const std::vector<std::string>& named = {});  // Or nothing.

struct Batch {
    std::vector<Change> changes;
    std::vector<std::pair<Change, std::string>> held_back;  // Each with the reason.
};

// What applying them takes.
Batch plan_batch(const std::vector<Change>& changes, const Selection& selection);

bool is_as_planned(const Change& change);  // The folder underneath still has its `before`.

// These look at the folder as it is now.
std::vector<std::string> conflicts_in(const Batch& batch);
void refuse_conflicts(const Batch& batch);  // Those, and files that are open for writing.

}  // namespace runcell::stage
