// The root of a `try`: the host's system or a folder, as a stage that is kept with the run but never applied.
#pragma once

#include "executor/executor.h"
#include "records/store.h"
#include "try/toolchains.h"

namespace runcell::trying {

// Inside: files that are made for each run, and not kept.
inline constexpr const char* extras_folder = "/.runcell";

struct TryRoot {
    std::string path() const { return scratch + "/rootfs"; }
    std::string extras() const;  // Where the host has that folder.
    std::string home() const { return source.empty() && !homes.callers.empty() ? homes.callers : "/root"; }

    // A tmpfs there would cover the home folder or a toolchain, if one lies in it.
    bool keeps_tmp() const { return !kept_in_tmp().empty(); }

    // None if the kernel serves all of it, in which case it is mounted.
    std::optional<executor::Stage> make(const Fd& records, const records::Run& run,
                                        const records::Run* earlier) const;

    std::vector<std::string> kept_in_tmp() const;

    std::string source;   // Empty for the host's system.
    std::string scratch;  // In memory, and in a mount namespace of this process's own.
    Homes homes;
    Toolchains toolchains;
    std::vector<std::string> own_folders;
    std::vector<TryMount> stages;  // Their sources must not show through the root as well.

    // Through overlayfs, programs come from the host's page cache. That takes the host's kernel, and its
    // real root: no other could write to what root owns.
    bool may_overlay = false;
};

}  // namespace runcell::trying
