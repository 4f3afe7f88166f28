// What a finished run would change in the folders that it staged.
#pragma once

#include "fs/stage/journal.h"
#include "fs/stage/tree.h"
#include "records/store.h"

namespace runcell::stage {

struct Stage {
    std::string source;
    fs::Tree lower, upper;
    mutable fs::StageJournal journal;
    std::chrono::nanoseconds began;
};

struct Change {
    struct Version {
        mode_t mode = 0;
        std::uint64_t size = 0;
        std::string target;  // Of a symlink.
        fs::Fingerprint fingerprint;
    };

    std::string_view kind() const;  // "added", "deleted", "modified" or "mode".
    std::string host_path() const;
    bool is_folder() const { return S_ISDIR((after ? after : before)->mode); }
    mode_t applied_mode() const;  // The permissions that `apply` gives it.
    bool removes() const { return before && (!after || (before->mode & S_IFMT) != (after->mode & S_IFMT)); }

    const Stage* stage = nullptr;
    std::string path;  // In the stage.
    std::string name;  // For people: from the folder, or absolute if the run staged several.
    std::optional<Version> before, after;
    bool only_mode = false;
    bool conflicts = false;  // The user has changed it too, since the run began.
};

std::vector<Stage> open_stages(const records::Run& run);

// None if the stage and the folder agree there, or if it has been applied or dropped.
std::optional<Change> change_at(const Stage& stage, const std::string& path);

// Each folder comes before what it holds.
std::vector<Change> changes_in(const std::vector<Stage>& stages);

// Whether it has changes that were neither applied nor dropped, an apply to finish, or cannot be read.
bool may_hold_work(const records::Run& run);

// Puts all that the run wrote on the disk. Says whether there was anything.
bool sync_stages(const records::Run& run, const std::vector<Stage>& stages);

// Whether two are one version of a file, which may have been moved or linked in between.
bool is_same_but_for_ctime(fs::Fingerprint one, const fs::Fingerprint& other);

// Whether a file underneath is still as it `was`, apart from what `apply` does to its other names.
bool is_untouched(const Stage& stage, const std::string& path, const fs::Fingerprint& was,
                  const fs::Fingerprint& now);

bool have_same_bytes(const Fd& one, const Fd& other);

}  // namespace runcell::stage
