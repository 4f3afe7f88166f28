// A folder that is only read, and the changes to it, seen as one tree. What is added or edited is a plain
// file in the upper tree; what is deleted is a line in the journal. No name or file is special to it.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "base/archive.h"
#include "fs/inode_numbers.h"
#include "fs/stage/concealment.h"
#include "fs/stage/journal.h"
#include "fs/stage/tree.h"

namespace runcell::fs {

// What is left out of the lower tree.
struct Screen {
    std::vector<std::string> excluded;     // These can be neither seen, made nor moved.
    std::vector<std::string> public_only;  // Below these, only what anyone may read.
    bool is_temporary = false;             // Nothing will be applied, so even an excluded path may be made.

    void persist(Archive& archive) { archive(excluded, public_only, is_temporary); }
};

struct StageFolders {
    Fd lower;
    Fd upper, work;  // On one mount.
    Fd journal;
    Screen screen;
    bool one_owner = false;  // The server has only one user, whose every file then seems to be.
    Fd store;                // The mount of `upper`, which takes a moment to let go of. They work without it.
    Concealment concealment;
    Fd git_index;  // For the Concealer.
};

class Layers {
public:
    struct Found : Tree::Found {
        bool is_upper;  // An upper file that other stages share counts as a lower one: it is copied first.
    };

    explicit Layers(StageFolders folders);

    std::optional<Found> find(const std::string& path);
    std::optional<Tree::Found> find_lower(
        const std::string& path) const;                    // Even if the upper tree covers it.
    bool would_show_lower(const std::string& path) const;  // Whether or not there is one.
    Found get(const std::string& path);
    std::map<std::string, std::uint8_t> list(const std::string& path);  // With each one's DT_ type.
    Fd open(const std::string& path, bool is_upper) const;  // An upper file is opened for writing too.

    void copy_up(const std::string& path, bool with_contents = true);
    Fd make_way_for(const std::string& path);  // Returns the upper folder in which it can now be made.
    void remove(const std::string& path, bool is_folder);
    void rename(const std::string& from, const std::string& to, unsigned flags);

    // Puts on the disk the names of the copies so far, which the client takes to have been there all along.
    void sync_copies();
    void note_restored();

    // Makes an upper file's status what the client should see.
    void present(struct statx& status, const std::string& path, bool is_upper);
    std::uint32_t count_links(const std::string& folder, std::uint32_t upper_links);

    const Tree& upper() const { return upper_; }
    const StageJournal& journal() const { return journal_; }

private:
    bool is_left_out(const std::string& path) const;
    bool is_public(const std::string& path, const struct statx& status) const;
    bool is_concealed(const std::string& path, const Tree::Found& found) const;
    bool is_shared(const struct statx& status) const;
    void unshare(const std::string& path, const Tree::Found& shared, bool with_contents);
    void move_into_place(const std::string& draft, const std::string& path);
    void note_original(StageJournal::Event event, const std::string& path, const Tree::Found& original);
    void make_copy(const std::string& path, const std::string& name, const Tree::Found& original,
                   bool with_contents) const;
    void copy_up_together(const std::vector<std::string>& paths, bool with_contents);
    void list_lower_tree(const std::string& path, std::vector<std::string>& paths);
    void hide(const std::string& path);
    void detach(const std::string& path);
    void check_may_vanish(const std::string& path) const;
    void check_may_replace(const std::string& path, const Found& found, bool by_folder);

    Tree lower_, upper_;
    Fd work_;
    mutable StageJournal journal_;
    mutable Concealer concealer_;
    std::set<std::uint64_t> shared_;
    Screen screen_;
    bool one_owner_;
    struct statx lower_top_, upper_top_;
    InodeNumbers numbers_;
    std::set<std::string> unsynced_folders_;  // Those that have been given a copy.
    bool is_unsynced_clone_ = false;
};

// For a copy or a new file. An owner that this process's namespace lacks is left out.
void set_owner(const Fd& folder, const std::string& name, uid_t uid, gid_t gid);
void copy_times(const Fd& folder, const char* name, const struct statx& from);

}  // namespace runcell::fs
