#pragma once

#include <vector>

namespace runcell {

// For a child that outlasts its command: it lets go of the caller's session, streams, log and folder,
// and of every descriptor but `kept`. Only SIGKILL ends it. `name` is what ps shows.
void go_into_background(const char* name, const std::vector<int>& kept);

}  // namespace runcell
