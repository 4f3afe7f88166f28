// The run that a `try` goes on from.
#pragma once

#include "stage/changes.h"
#include "try/options.h"

namespace runcell::trying {

class EarlierRun {
public:
    EarlierRun(const std::string& records, const std::string& id);

    const records::Run& run() const { return run_; }
    const std::string& staged_folder() const { return staged_folder_; }

    // What was installed fits only the root that it was installed in. `asked` is null if the user did not
    // say.
    Json root_for(const Json& asked) const;
    std::vector<std::string> hidden_globs() const;  // Each from the top of the staged folder.

    void check_nothing_is_left_behind(const std::vector<TryMount>& mounts) const;
    void add_to_record(Json& record) const;
    void pass_changes_to(const std::string& source, const Fd& fresh) const;

private:
    records::Run run_;
    Fd lock_;
    Json record_;
    std::vector<stage::Stage> stages_;
    std::string staged_folder_;
};

}  // namespace runcell::trying
