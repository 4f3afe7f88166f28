// The container's file tree as a whole: preparing the root, moving into it, and hiding parts of it.
#pragma once

#include "container/root.h"
#include "oci/spec.h"

namespace runcell::container {

// Parts this mount namespace from the host's and makes the root a mount of its own.
Root prepare_root(const oci::Spec& spec, const Fd& folder);

// Applies masks and read-only paths, and makes `root` this process's root.
void enter_root(const oci::Spec& spec, const Root& root, bool no_pivot);

}  // namespace runcell::container
