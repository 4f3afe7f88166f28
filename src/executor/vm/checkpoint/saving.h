// Taking a checkpoint of a VM that has one container.
#pragma once

#include "executor/executor.h"
#include "executor/vm/control/guest_link.h"
#include "snapshot/image_writer.h"

namespace runcell::executor::vm {

// What the guest has mounted for good, and a clone's config must therefore have too.
std::vector<std::string> describe_mounts(const oci::Spec& spec);

// The index must say already what machine it is.
void take_checkpoint(GuestLink link, const Subject& subject, const Checkpointing& plan,
                     snapshot::ImageWriter& image);

}  // namespace runcell::executor::vm
