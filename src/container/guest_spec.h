// Which side of the VM's boundary honours which part of a spec.
#pragma once

#include "oci/spec.h"

namespace runcell::container {

// Whether the guest's own kernel provides it. The rest are mounted on the host and exported.
bool is_mounted_in_guest(const oci::Mount& mount);

// Whether a key of linux.resources.unified limits the workload in the guest, not the whole VM.
bool is_limited_in_guest(std::string_view unified_key);

// The container as the guest builds it, on the export at `root`, if it shares nothing with another.
oci::Spec guest_spec(oci::Spec spec, const std::string& root);

}  // namespace runcell::container
