// One change in git's diff format. The contents are as they are, and may be anything.
#pragma once

#include "stage/changes.h"

namespace runcell::stage {

// For reading: a binary or large file is only said to differ.
std::string diff_for_review(const Change& change);

// For `git apply`: it carries any file, under the modes that git knows.
std::string diff_for_git(const Change& change);

// Git knows no folders, but it makes or removes an empty one for a submodule.
std::string diff_of_empty_folder(const std::string& name, bool is_new);

mode_t mode_in_git(mode_t mode);
bool is_file_or_symlink(const std::optional<Change::Version>& version);

struct LineCounts {
    std::size_t added = 0, removed = 0;
};

LineCounts count_lines(std::string_view diff);
std::string for_terminal(std::string_view diff, bool coloured);

}  // namespace runcell::stage
