// A template is an image that holds only a machine. Resuming it must not read its memory, so that goes
// unchecked.
#pragma once

#include "snapshot/image.h"
#include "vmm/kvm/machine.h"

namespace runcell::snapshot {

// Replaces the file's contents.
void write_template(const Fd& file, std::span<const std::byte> memory, const Extents& data,
                    std::string state);

// Prepares it for starts that touch these pages.
void tune_template(const Fd& file, const vmm::kvm::TouchedPages& touched);

// Throws unless the header and the state are sound, and the machine fits in that much memory.
ImageIndex read_template_index(const Fd& file, std::uint64_t memory_size);

// The memory is a copy-on-write view of the file, which may be closed or unlinked afterwards, but never
// changed.
vmm::kvm::SavedMachine load_template(const Fd& file, std::uint64_t memory_size);

}  // namespace runcell::snapshot
