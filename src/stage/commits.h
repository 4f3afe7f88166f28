// What a run did to the repository of its folder, told as commits and branches.
#pragma once

#include "stage/changes.h"

namespace runcell::stage {

class Commits {
public:
    // It borrows the stages. `git` is run on the stage's objects, but never on its configuration.
    Commits(const std::vector<Stage>& stages, const std::vector<Change>& changes);

    bool empty() const { return commit_lines_.empty(); }

    // Whether a change is to the objects, refs, logs or index, which the two below tell of.
    bool accounts_for(const Change& change) const;
    std::string lines() const;  // One for each new commit, and each ref that moved.
    std::string log() const;    // With patches, unless the changes to the files show the same.

    bool is_in_repository(const Change& change) const;
    bool is_committed(const Change& change) const;  // HEAD has moved to a commit that changes this path.
    const std::vector<std::string>& changed_since() const { return changed_since_; }  // Their host paths.

private:
    std::optional<std::string> read(const std::string& name, bool staged) const;
    std::string value_of(const std::string& ref, bool staged, int depth = 0) const;
    void find_moves(const std::vector<Change>& changes);
    void compare_heads(const std::vector<Change>& changes);
    std::string ask_git(const std::vector<std::string>& arguments) const;
    std::string ask_log(std::vector<std::string> arguments) const;

    const Stage* tree_ = nullptr;   // The working tree's, if it is all staged.
    const Stage* store_ = nullptr;  // The one that holds git's folder.
    std::string folder_, head_;     // That folder in the stage, and this working tree's HEAD in that.
    std::array<std::map<std::string, std::string>, 2> packed_;  // The user's refs, and the stage's.
    std::vector<std::string> tips_;
    std::string commit_lines_, ref_lines_;
    std::set<std::string> committed_;
    std::vector<std::string> changed_since_;
    bool is_shown_by_files_ = true;
};

}  // namespace runcell::stage
