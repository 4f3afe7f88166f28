#include "stage/reconciling.h"

#include "base/file.h"
#include "fs/stage/git_index.h"
#include "fs/stage/originals.h"
#include "git/text.h"

namespace runcell::stage {
namespace {

using History = fs::StageJournal::History;

bool is_file(const std::optional<Change::Version>& version) {
    return version && S_ISREG(version->mode);
}

bool is_git_index(const Change& change) {
    return change.path.ends_with("/index") && change.is_in_git();
}

// `git status` writes the index anew, with other times in it.
bool have_same_entries(const Fd& one, const Fd& other) {
    const std::optional<fs::GitIndex> entries = one ? fs::read_git_index(one) : std::nullopt;
    return entries && entries == fs::read_git_index(other);
}

bool holds_original(const Change& change, const fs::Tree& tree, const History& history) {
    const std::optional<fs::Tree::Found> found = tree.find(change.path);
    if (!found || (found->status.stx_mode & S_IFMT) != (history.original->mode & S_IFMT)) return false;
    if (found->status.stx_size == history.original->size &&
        fs::checksum_at(tree, change.path, *found) == history.checksum)
        return true;
    return is_git_index(change) && S_ISREG(found->status.stx_mode) &&
           have_same_entries(fs::open_original(history, change.stage->work),
                             tree.open_regular(change.path, O_RDONLY));
}

// None if each side has given it another.
std::optional<mode_t> merged_mode(const Change& change, const History& history) {
    const mode_t ours = change.before->mode, theirs = change.after->mode;
    if (theirs == history.original->mode) return ours;
    return ours == history.original->mode || ours == theirs ? std::optional(theirs) : std::nullopt;
}

std::optional<std::string> text_of(const Fd& file) {
    if (!file || static_cast<std::uint64_t>(status_of(file).st_size) > fs::largest_kept) return std::nullopt;
    std::string text = read_to_end(file.get());
    return text.find('\0') == std::string::npos ? std::optional(std::move(text)) : std::nullopt;
}

std::optional<Change> with_both_edits(Change change, const History& history, mode_t mode) {
    const Stage& stage = *change.stage;
    const auto base = text_of(fs::open_original(history, stage.work));
    if (!base) return change;
    const auto ours = text_of(stage.lower.open_regular(change.path, O_RDONLY)),
               theirs = text_of(change.open_after());
    std::optional<std::string> merged = ours && theirs ? git::merge(*base, *ours, *theirs) : std::nullopt;
    if (!merged) return change;
    change.only_mode = merged == ours;
    if (change.only_mode && mode == change.before->mode) return std::nullopt;
    change.conflicts = false;
    change.after->mode = mode;
    change.after->size = merged->size();
    change.merged = std::make_shared<std::string>(std::move(*merged));
    return change;
}

}  // namespace

// Git reads its index again, under a lock, just before it writes it.
bool is_original_in_doubt(const Change& change, const History& history) {
    return history.original && !S_ISDIR(history.original->mode) &&
           history.original->changed_ns > change.stage->began.count() && !is_git_index(change);
}

std::optional<Change> reconciled(Change change, const History& history) {
    const Stage& stage = *change.stage;
    if (is_git_index(change) && is_file(change.before) && is_file(change.after) &&
        have_same_entries(stage.lower.open_regular(change.path, O_RDONLY), change.open_after()))
        return std::nullopt;
    if (!change.conflicts || !history.checksum) return change;
    if (change.after && change.after->mode == history.original->mode &&
        holds_original(change, stage.upper, history))
        return std::nullopt;
    if (!change.before || is_original_in_doubt(change, history)) return change;

    const bool are_files = is_file(change.before) && is_file(change.after);
    const std::optional<mode_t> mode = are_files ? merged_mode(change, history) : std::nullopt;
    if (are_files && !mode) return change;
    if (holds_original(change, stage.lower, history)) {
        change.conflicts = false;
        if (mode) change.after->mode = *mode;
        return change;
    }
    return are_files && !change.is_in_git() ? with_both_edits(std::move(change), history, *mode) : change;
}

}  // namespace runcell::stage
