// Keeping files of a stage's lower tree from its client, under whatever name they are asked for.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "base/glob.h"
#include "fs/stage/git_index.h"
#include "fs/stage/tree.h"

namespace runcell::fs {

// The time of birth tells a file from a later one that got its number.
struct FileIdentity {
    static FileIdentity of(const struct statx& status);
    auto operator<=>(const FileIdentity&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.

    std::uint64_t device = 0, inode = 0;
    std::int64_t birth_ns = 0;
};

struct Concealment {
    std::vector<Glob> hide, show;            // `show` wins.
    std::vector<std::string> secrets_below;  // In these folders, also the secrets that git does not track.
    std::vector<FileIdentity> known;         // Found before the run, and concealed wherever they move.

    Concealment for_another_folder() const;  // Without the globs that spell out a path.

    bool operator==(const Concealment&) const = default;
    void persist(Archive& archive) { archive(hide, show, secrets_below, known); }
};

class Concealer {
public:
    // `git_index` is that of a repository whose own folder lies outside the tree. It borrows the tree.
    Concealer(const Tree& lower, Concealment rules, Fd git_index);

    bool is_active() const { return !rules_.hide.empty() || !rules_.secrets_below.empty(); }
    bool conceals(const std::string& path, const Tree::Found& found);
    bool may_conceal(const std::string& path) const;  // For a name that may be gone.

    // Looks through this many folders, the nearest first, and returns the paths that it would conceal.
    std::vector<std::string> survey(std::size_t most_folders);
    std::vector<FileIdentity> known() const { return {known_.begin(), known_.end()}; }

private:
    bool is_hidden(const std::string& path) const;
    bool is_guarded(const std::string& path) const;
    bool is_secret(const std::string& path, const struct statx& status);
    bool is_key(const std::string& path, const struct statx& status);
    bool is_tracked(const std::string& path);
    Fd open_index_of(const std::string& folder) const;
    void remember(std::string path, const Tree::Found& found);

    const Tree& lower_;
    const Concealment rules_;
    const Fd git_index_;
    std::set<FileIdentity> known_;
    std::map<FileIdentity, std::int64_t> no_keys_;  // With the time of change at which each was read.
    std::map<std::string, GitIndex> indexes_;       // By the top of the working tree.
    bool knows_all_links_ = false;
};

}  // namespace runcell::fs
