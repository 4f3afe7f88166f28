// The file that holds a template: a page with a header, a sparse image of memory, then the state.
// The state is checksummed. Memory is not, since restoring must not read it.
#pragma once

#include <cstdint>
#include <string>

#include "base/fd.h"
#include "vmm/kvm/extents.h"
#include "vmm/kvm/mapping.h"

namespace runcell::vmm::kvm {

// Raise it with any change to the file.
inline constexpr std::uint64_t saved_format_version = 1;

// What a machine is restored from. Checkpoints hold the state too, so its encoding is a stored format.
struct SavedMachine {
    Mapping memory;
    MemoryOrigin origin;
    std::string state;
};

// Replaces the file's contents. The header goes last, so a file that was left unfinished is refused.
void write_saved_file(const Fd& file, std::span<const std::byte> memory, const Extents& data,
                      std::string state);

// Throws unless the header and the state are sound.
void check_saved_file(const Fd& file, std::uint64_t memory_size);

// The memory is a copy-on-write view of the image.
// The file may be closed or unlinked afterwards, but never changed.
SavedMachine load_saved_file(const Fd& file, std::uint64_t memory_size);

}  // namespace runcell::vmm::kvm
