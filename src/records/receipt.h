// The isolation that a container asked for, and what the host's kernel shows of it.
#pragma once

#include "executor/executor.h"
#include "oci/spec.h"
#include "settings/settings.h"

namespace runcell::records {

inline constexpr const char* unknown = "unknown";

Json isolation_asked(const Settings& settings, const oci::Spec& spec);

// With the same keys, for a container that waits to be started. Nothing comes from a guest or the config.
Json isolation_observed(const executor::Pending& pending, bool shares_kernel);
Json nothing_observed();

}  // namespace runcell::records
