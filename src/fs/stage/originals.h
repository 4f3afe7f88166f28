// What a file of the lower tree held when a stage took it over, so that the user's later edits can be told
// from a mere touch, and merged.
#pragma once

#include "fs/stage/journal.h"
#include "fs/stage/tree.h"

namespace runcell::fs {

inline constexpr std::uint64_t largest_summed = 64 << 20, largest_kept = 16 << 20;

// None for what is not a file or symlink, is too large, cannot be read, or is being written.
std::optional<std::uint64_t> checksum_at(const Tree& tree, const std::string& path, const Tree::Found& found);

// Copies it into the stage's work folder, if it is text or git's index and there is room. It is not synced.
void keep_original(const Tree& lower, const std::string& path, const StageJournal::History& history,
                   const Fd& work);

std::string name_of_original(const StageJournal::History& history);
Fd open_original(const StageJournal::History& history,
                 const Fd& work);  // Empty unless it is there, and whole.

}  // namespace runcell::fs
