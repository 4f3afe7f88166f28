// `stage apply --interactive`.
#pragma once

#include "stage/batch.h"
#include "stage/commits.h"

namespace runcell::cli {

// Shows each change, reads an answer from standard input, and narrows the selection to those accepted.
stage::Selection ask_for_each(const std::vector<stage::Change>& changes, const stage::Commits& commits,
                              stage::Selection selection);

}  // namespace runcell::cli
