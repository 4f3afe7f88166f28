#pragma once

#include <sys/types.h>

#include "base/fd.h"
#include "oci/mount.h"

namespace runcell::container {

// An ordinary user can map only their own id; more takes newuidmap and newgidmap.
void write_id_mappings(pid_t pid, const oci::IdMappings& mappings);

// The same from inside a new namespace, for the one user and group that the process had outside it.
void map_own_ids(const oci::IdMapping& user, const oci::IdMapping& group);

void become_namespace_root();

// For an ordinary user: makes this process root of a new namespace that has only that user's own ids.
void become_own_root();

// A user namespace with no process in it, for an id-mapped mount.
Fd make_user_namespace(const oci::IdMappings& mappings);

// Whether this process lacks the whole machine's privileges: it is not root, or is root of a namespace.
bool is_rootless();

}  // namespace runcell::container
