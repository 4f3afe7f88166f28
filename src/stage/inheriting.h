// Filling a new stage from that of a run which has ended. The two share their files, by hard links, until the
// new one changes them, so neither disturbs the other and a day of runs takes the room of one.
#pragma once

#include <functional>

#include "stage/changes.h"

namespace runcell::stage {

// `fresh` is the new stage's folder. For links to be made, it must have been reached by the same mount.

// Takes what is still to be applied. Of what was applied or dropped, the folder underneath shows again.
void inherit_changes(const std::vector<Stage>& earlier, const std::string& source, const Fd& fresh);

// Takes all of a root's changes, whether a stage or overlayfs wrote them, but for the paths that are
// `skipped`. Returns the paths that now differ from the lower tree's, folders aside.
std::vector<std::string> inherit_root(const Fd& earlier_store, const Fd& fresh,
                                      const std::function<bool(const std::string&)>& is_skipped);

}  // namespace runcell::stage
