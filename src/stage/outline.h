// Changes as a person wants to read them: the repository's as commits, and what git ignores as a line a
// folder.
#pragma once

#include "stage/commits.h"

namespace runcell::stage {

struct OutlineItem {
    enum class Kind { single, ignored, repository };

    Kind kind = Kind::single;
    std::string folder;  // The name of what is folded.
    std::vector<Change> changes;
};

// The repository comes first. Nothing is folded into a line at or above one of the `named` paths.
// The rules are the user's and not the stage's, so a workload cannot put its own changes out of sight.
std::vector<OutlineItem> outline_of(const std::vector<Change>& changes, const Commits& commits,
                                    const std::vector<std::string>& named);
std::vector<OutlineItem> unfolded(const std::vector<Change>& changes);

std::string lines_for(const OutlineItem& item, const Commits& commits);
std::string diff_for(const OutlineItem& item, const Commits& commits);
std::string statistics_for(const std::vector<OutlineItem>& items, const Commits& commits);

}  // namespace runcell::stage
