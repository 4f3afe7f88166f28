#pragma once

#include <sys/types.h>

#include "base/json.h"

namespace runcell::oci {

// The config that `spec` writes: a shell in ./rootfs, with runc's defaults.
Json example_config();

// The same for an ordinary user, who becomes root inside.
Json rootless_example_config(uid_t uid, gid_t gid);

}  // namespace runcell::oci
