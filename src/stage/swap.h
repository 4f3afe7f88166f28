// Putting one file in another's place while its owner may be saving it. No step here overwrites a name. What
// has to go is first moved to a hidden name, where no program will open it, and only then judged.
#pragma once

#include "stage/changes.h"

namespace runcell::stage {

// In a journal, in place of the version that an apply may discard.
inline constexpr fs::Fingerprint keeps_displaced{.mode = UINT64_MAX};

// Where in the folder underneath a change's new file is written: the nearest folder that exists.
std::string place_for_draft(const Change& change);

// These three return false, and leave the user's version in its place, if the user has got there first.
bool add_draft(const Change& change, const std::string& draft);
bool replace_with_draft(const Change& change, const std::string& draft);
bool set_aside(const Change& change);

// What remains of the above, however far it got.
class Leftovers {
public:
    enum class Originals { discard, keep };

    explicit Leftovers(Originals originals) : originals_(originals) {}

    static void remove_draft(const Stage& stage, const std::string& path);

    // Discards what was set aside for a path if it is a known version that nobody can still write to.
    // Otherwise gives it a name, and warns. Returns whether there was anything.
    bool clear(const Stage& stage, const std::string& path);

    void refuse_if_edits_were_kept() const;

private:
    Originals originals_;
    std::vector<std::string> kept_edits_;
};

}  // namespace runcell::stage
