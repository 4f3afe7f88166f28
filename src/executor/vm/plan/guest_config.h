// What a guest is told of a config. It is hostile, so each field that it gets is listed here.
#pragma once

#include "base/json.h"
#include "oci/spec.h"

namespace runcell::executor::vm {

// `spec` is `config`, parsed.
Json config_for_guest(const Json& config, const oci::Spec& spec);
Json process_for_guest(const Json& process);
Json resources_for_guest(const Json& resources);

}  // namespace runcell::executor::vm
