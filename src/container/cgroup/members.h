// The processes in a cgroup: joining, listing, freezing and ending them.
#pragma once

#include "container/cgroup/folders.h"

namespace runcell::cgroup {

// These leave out processes that the caller's pid namespace cannot see.
std::vector<pid_t> own_members(const std::string& folder);
std::vector<pid_t> members(const Folders& folders);  // Nested cgroups included; sorted.

void refuse_if_occupied(const Hierarchy& hierarchy);
void refuse_if_frozen(const Folders& folders);  // By a parent too.

// A v2 cgroup that hands controllers down takes no process. Then this is the nested cgroup that
// holds `init`, or else the lowest pid.
std::string joinable_folder(const std::string& folder, pid_t init);

bool is_frozen(const Folders& folders);
void freeze(const Folders& folders);
void thaw(const Folders& folders);

// Holds the members frozen while it lasts, if they can be.
class TemporaryFreeze {
public:
    explicit TemporaryFreeze(const Folders& folders);
    TemporaryFreeze(const TemporaryFreeze&) = delete;
    TemporaryFreeze& operator=(const TemporaryFreeze&) = delete;
    ~TemporaryFreeze();

private:
    const Folders& folders_;
    bool was_frozen_;
};

void signal_members(const Folders& folders, int signal);

// Kills whatever keeps the folders busy.
void remove_folders(const Folders& folders);

}  // namespace runcell::cgroup
