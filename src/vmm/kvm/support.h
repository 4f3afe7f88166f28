// Whether this host can run a KVM machine, and what a saved one depends on.
#pragma once

#include <string>

#include "base/fd.h"

namespace runcell::vmm::kvm {

bool cpu_has_virtualization();  // VMX or SVM.

// Each error is one line with the cause and the cure. None has the words by which engines recognize a
// fault in the container's own command ("no such file or directory", "permission denied").
Fd open_kvm(const std::string& path = "/dev/kvm");

// Differs between hosts that cannot exchange saved machines: it covers the saved format, the CPU, the
// host's kernel and what KVM offers a guest. Fit for a file name.
std::string host_identity();

// What a guest sees of this host's processor, and whether one that saw such a description can go on here.
std::string describe_processor();
void check_processor(const std::string& description);

}  // namespace runcell::vmm::kvm
