// What is done with a run's stages when it ends.
#pragma once

#include "records/store.h"

namespace runcell::stage {

// What `try` itself writes into each run's root.
inline constexpr const char *hosts_file = "/etc/hosts", *resolver_file = "/etc/resolv.conf";

// Syncs the run's stages, lists their changes in its record, and stores that.
void complete_with_changes(Json& record, const records::Run& run);

}  // namespace runcell::stage
