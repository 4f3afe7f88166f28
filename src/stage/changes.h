// What a finished run would change in the folders that it staged.
#pragma once

#include "base/path.h"
#include "fs/stage/journal.h"
#include "fs/stage/tree.h"
#include "records/store.h"

namespace runcell::stage {

struct Stage {
    std::string name_of(const std::string& path) const;  // For people.

    std::string source;
    fs::Tree lower, upper;
    mutable fs::StageJournal journal;
    std::chrono::nanoseconds began;
    Fd work;
    bool is_repository = false;  // It is git's folder for another stage, which is a worktree or a submodule.
    std::string named_from;      // The folder at which names start. Empty if they are absolute.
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
    std::string path_in_tree() const { return stage->is_repository ? join_path("/.git", path) : path; }
    bool is_in_git() const;  // In some folder named .git.
    Fd open_after() const;   // The contents that `apply` gives a file.
    bool is_folder() const { return S_ISDIR((after ? after : before)->mode); }
    mode_t applied_mode() const;  // The permissions that `apply` gives it.
    bool removes() const { return before && (!after || (before->mode & S_IFMT) != (after->mode & S_IFMT)); }

    const Stage* stage = nullptr;
    std::string path;  // In the stage.
    std::string name;  // For people: from the run's folder, or absolute if it staged several.
    std::optional<Version> before, after;
    bool only_mode = false;
    bool conflicts =
        false;  // The user has changed it too, since the run began, and the two cannot be joined.
    std::shared_ptr<const std::string> merged;  // If they can.
    bool is_forced = false;  // It conflicted, and the user's version is to be kept beside it.
};

std::vector<Stage> open_stages(const records::Run& run);

// None if the stage and the folder agree there, or if it has been applied or dropped.
std::optional<Change> change_at(const Stage& stage, const std::string& path);

// Each folder comes before what it holds.
std::vector<Change> changes_in(std::span<const Stage> stages);

// Whether it has changes that were neither applied nor dropped, an apply to finish, or cannot be read.
bool may_hold_work(const records::Run& run);

bool is_as_made(const Stage& stage);

// Whether two are one version of a file, which may have been moved or linked in between.
bool is_same_but_for_ctime(fs::Fingerprint one, const fs::Fingerprint& other);

// Whether a file underneath is still as it `was`, apart from what `apply` does to its other names.
bool is_untouched(const Stage& stage, const std::string& path, const fs::Fingerprint& was,
                  const fs::Fingerprint& now);

bool have_same_bytes(const Fd& one, const Fd& other);

}  // namespace runcell::stage
