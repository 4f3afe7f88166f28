// What is staged for the current folder, and what of that is kept from the command.
#pragma once

#include "fs/stage/concealment.h"
#include "git/repository.h"
#include "try/options.h"

namespace runcell::trying {

struct Homes {
    static Homes find();

    std::string callers;           // As the caller spells it. Empty if there is none to be had.
    std::vector<std::string> all;  // Real paths.
};

struct Project {
    // `staged_before` is what an earlier run staged for it, if this one goes on from that.
    static Project find(const TryOptions& options, const Homes& homes,
                        const std::vector<std::string>& own_folders, const std::string& staged_before);

    std::vector<TryMount> stages() const;
    Fd open_outer_index() const;  // Empty unless git's folder is staged apart.

    std::string folder;                               // The current one.
    std::string top;                                  // That, or the top of its repository.
    std::optional<git::Repository> outer_repository;  // If git's folder lies outside the top.
};

fs::Concealment concealment_for(const TryOptions& options, const Project& project);

// Looks through the nearest folders, so that a large project costs no more than a small one. Whatever it
// finds stays concealed under any later name. Returns those as the host's paths.
std::vector<std::string> find_concealed(const Project& project, fs::Concealment& concealment);

}  // namespace runcell::trying
