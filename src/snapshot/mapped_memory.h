// Gives a clone its checkpoint's memory without a pager: checked first, and unable to change afterwards.
#pragma once

#include "snapshot/image.h"
#include "vmm/kvm/mapping.h"

namespace runcell::snapshot {

// Clones share the image's pages where those can be held still: they are then locked in RAM while this
// process lives, and it is killed before any other can write to the file. Elsewhere `memory` gets a copy.
void map_checked_memory(const Image& image, vmm::kvm::Mapping& memory);

bool is_in_page_cache(const Image& image);  // Every page of its memory that is not zeros.

}  // namespace runcell::snapshot
