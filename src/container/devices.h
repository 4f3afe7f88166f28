#pragma once

#include "container/root.h"
#include "oci/spec.h"

namespace runcell::container {

// The devices that every container gets.
const std::vector<oci::Device>& standard_devices();

// Those that a config may ask for, and that every kernel has its own of.
const std::vector<oci::Device>& optional_devices();

// Makes the standard devices and links, and the spec's devices.
void populate_dev(const oci::Spec& spec, const Root& root);

// The spec's limits, with the standard devices allowed.
oci::Resources with_standard_device_rules(oci::Resources resources);

// The same for an update, where no rules means no change.
oci::Resources with_standard_device_rules_if_any(oci::Resources update);

}  // namespace runcell::container
