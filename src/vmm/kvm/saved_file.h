// The file that holds a saved machine: a page with a header, a sparse image of memory, then the state.
// The state is checksummed. Memory is not, since restoring must not read it.
#pragma once

#include <cstdint>
#include <string>

#include "base/fd.h"
#include "vmm/kvm/mapping.h"

namespace runcell::vmm::kvm {

// Raise it with any change to the file, the state in it, or the machine that the guest sees.
inline constexpr std::uint64_t saved_format_version = 1;

// Whether pages that this process never touched can hold anything but zeros.
enum class MemoryOrigin { zeros, file };

// Replaces the file's contents. The header goes last, so a file that was left unfinished is refused.
void write_saved_file(const Fd& file, std::span<const std::byte> memory, MemoryOrigin origin,
                      std::string state);

// Throws unless the header and the state are sound.
void check_saved_file(const Fd& file, std::uint64_t memory_size);

// Makes fresh `memory` a copy-on-write view of the image, and returns the state.
// The file may be closed or unlinked afterwards, but never changed.
std::string load_saved_file(const Fd& file, Mapping& memory);

}  // namespace runcell::vmm::kvm
