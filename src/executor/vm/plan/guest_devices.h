// Which of a config's devices a guest has. None of the host's crosses into it.
#pragma once

#include "oci/spec.h"

namespace runcell::executor::vm {

// As for `--privileged`, for which an engine allows every device and lists all that the host has.
bool asks_for_all_devices(const oci::Spec& spec);

// The guest's kernel has it itself, so a node of the same number means what the config meant.
bool exists_in_guest(const oci::Device& device, bool among_all);

}  // namespace runcell::executor::vm
