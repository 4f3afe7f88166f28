// What a finished run would change in the folders that it staged.
#pragma once

#include "fs/stage_journal.h"
#include "fs/tree.h"
#include "runtime/run_store.h"

namespace runcell::runtime {

struct Stage {
    std::string source;
    fs::Tree lower, upper;
    mutable fs::StageJournal journal;
    std::chrono::nanoseconds began;

    // What `apply` calls a file until it is whole.
    std::string draft_of(const std::string& path) const;
};

struct Change {
    struct Version {
        mode_t mode = 0;
        std::uint64_t size = 0;
        std::string target;  // Of a symlink.
    };

    std::string_view kind() const;  // "added", "deleted", "modified" or "mode".
    std::string host_path() const;
    bool is_folder() const { return S_ISDIR((after ? after : before)->mode); }
    bool removes() const { return before && (!after || (before->mode & S_IFMT) != (after->mode & S_IFMT)); }

    const Stage* stage = nullptr;
    std::string path;  // In the stage.
    std::string name;  // For people: from the folder, or absolute if the run staged several.
    std::optional<Version> before, after;
    bool only_mode = false;
    bool conflicts = false;  // The user has changed it too, since the run began.
};

std::vector<Stage> open_stages(const Run& run);

// Each folder comes before what it holds.
std::vector<Change> changes_in(const std::vector<Stage>& stages);

}  // namespace runcell::runtime
