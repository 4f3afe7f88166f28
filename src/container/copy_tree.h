#pragma once

#include "base/fd.h"

namespace runcell::container {

// Copies a folder's contents, with owners and modes, into an empty one. Follows no link.
void copy_tree(const Fd& from, const Fd& to);

}  // namespace runcell::container
