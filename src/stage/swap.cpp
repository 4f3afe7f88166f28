#include "stage/swap.h"

#include <unistd.h>

#include "base/digest.h"
#include "base/error.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "fs/stage/originals.h"
#include "stage/batch.h"
#include "stage/writers.h"

namespace runcell::stage {
namespace {

std::string draft_name(const Stage& stage, const std::string& path) {
    return ".runcell-" + sha256(format("{}{}", stage.began.count(), path)).substr(0, 16);
}

std::string nearest_folder(const fs::Tree& tree, std::string path) {
    for (;;) {
        path = parent_path(path);
        const auto found = tree.find(path);
        if (path == "/" || (found && S_ISDIR(found->status.stx_mode))) return path;
    }
}

// In a folder that the stage does not remove. Unlike a draft's name, this one may come to be a user's file's.
std::string place_aside(const Stage& stage, const std::string& path) {
    return join_path(nearest_folder(stage.upper, path), draft_name(stage, path) + "-old");
}

// Returns 0, or EEXIST or ENOENT if a name is not as expected, or EINVAL if the file system cannot exchange.
int move(const Stage& stage, const std::string& from, const std::string& to, unsigned flags) {
    const auto source = stage.lower.find(parent_path(from)), target = stage.lower.find(parent_path(to));
    if (!source || !target) return ENOENT;
    const int old_folder = source->file.get(), new_folder = target->file.get();
    const std::string old_name = file_name(from), new_name = file_name(to);
    int result = ::renameat2(old_folder, old_name.c_str(), new_folder, new_name.c_str(), flags);
    if (result < 0 && errno == EINVAL && flags == RENAME_EXCHANGE) return EINVAL;
    if (result < 0 && errno == EINVAL && flags == RENAME_NOREPLACE) {  // As on NFS.
        result = ::linkat(old_folder, old_name.c_str(), new_folder, new_name.c_str(), 0);
        if (result == 0) result = ::unlinkat(old_folder, old_name.c_str(), 0);
    }
    if (result == 0) return 0;
    const int code = errno;
    if (code == EEXIST || code == ENOENT) return code;
    throw SystemError(code, format("move {} to", join_path(stage.source, from)), join_path(stage.source, to));
}

void remove_file(const Stage& stage, const std::string& path) {
    check(::unlinkat(stage.lower.open_folder(parent_path(path)).get(), file_name(path).c_str(), 0), "remove",
          path);
}

bool may_go(const Change& change) {
    return writers_of(change.stage->lower, change.path) != Writers::some && is_as_planned(change);
}

bool holds_version(const Stage& stage, const std::string& place, const fs::Fingerprint& version) {
    const auto found = stage.lower.find(place);
    return found && is_same_but_for_ctime(fs::Fingerprint::of(found->status), version);
}

// Writers first: one that has gone by then has left its mark on the file.
bool displaced_as_planned(const Change& change, const std::string& aside) {
    return writers_of(change.stage->lower, aside) != Writers::some &&
           holds_version(*change.stage, aside, change.before->fingerprint);
}

bool holds_staged_version(const Stage& stage, const std::string& place, const std::string& path) {
    const auto found = stage.lower.find(place), staged = stage.upper.find(path);
    if (!found || !staged) return false;
    const mode_t mode = found->status.stx_mode;
    if (const auto merged = stage.journal.of(path).draft_checksum)
        return fs::checksum_at(stage.lower, place, *found) == merged;
    if ((mode & S_IFMT) != (staged->status.stx_mode & S_IFMT)) return false;
    if (S_ISLNK(mode)) return fs::target_of(found->file) == fs::target_of(staged->file);
    return S_ISREG(mode) && have_same_bytes(stage.lower.open_regular(place, O_RDONLY),
                                            stage.upper.open_regular(path, O_RDONLY));
}

std::string keep_beside(const Stage& stage, const std::string& aside, const std::string& path) {
    constexpr std::size_t longest_stem = 230;
    const std::string stem =
        join_path(parent_path(aside), file_name(path).substr(0, longest_stem) + ".runcell-kept");
    std::string kept = stem;
    for (int number = 2; move(stage, aside, kept, RENAME_NOREPLACE) == EEXIST; ++number)
        kept = format("{}-{}", stem, number);
    return kept;
}

}  // namespace

std::string place_for_draft(const Change& change) {
    return join_path(nearest_folder(change.stage->lower, change.path),
                     draft_name(*change.stage, change.path));
}

bool add_draft(const Change& change, const std::string& draft) {
    return move(*change.stage, draft, change.path, RENAME_NOREPLACE) == 0;
}

bool replace_with_draft(const Change& change, const std::string& draft) {
    const Stage& stage = *change.stage;
    const std::string aside = place_aside(stage, change.path);
    if (move(stage, draft, aside, RENAME_NOREPLACE) != 0 || !may_go(change)) return false;
    const int refusal = move(stage, aside, change.path, RENAME_EXCHANGE);
    if (refusal == EINVAL)
        return move(stage, aside, draft, RENAME_NOREPLACE) == 0 && set_aside(change) &&
               add_draft(change, draft);
    if (refusal != 0) return false;
    if (displaced_as_planned(change, aside)) return true;
    move(stage, aside, change.path, RENAME_EXCHANGE);
    return false;
}

bool set_aside(const Change& change) {
    const Stage& stage = *change.stage;
    const std::string aside = place_aside(stage, change.path);
    // A plain rename, since a link and an unlink could remove a later save. The name has been cleared.
    if (!may_go(change) || stage.lower.find(aside) || move(stage, change.path, aside, 0) != 0) return false;
    if (displaced_as_planned(change, aside)) return true;
    move(stage, aside, change.path, RENAME_NOREPLACE);
    return false;
}

void Leftovers::remove_draft(const Stage& stage, const std::string& path) {
    const std::string name = draft_name(stage, path);
    for (std::string folder = path; folder != "/";) {
        folder = parent_path(folder);
        if (const auto found = stage.lower.find(folder)) ::unlinkat(found->file.get(), name.c_str(), 0);
    }
}

bool Leftovers::clear(const Stage& stage, const std::string& path) {
    const std::string aside = place_aside(stage, path);
    if (!stage.lower.find(aside)) return false;
    const Writers writers = writers_of(stage.lower, aside);
    const fs::StageJournal::History history = stage.journal.of(path);
    if (history.displaced == keeps_displaced && !change_at(stage, path)) {
        log::warning(format("your version of {} is kept as {}", join_path(stage.source, path),
                            join_path(stage.source, keep_beside(stage, aside, path))));
        return true;
    }
    const auto original = history.displaced != fs::Fingerprint{} ? history.displaced : history.original;
    const bool is_original = original && holds_version(stage, aside, *original);
    const bool is_edit =
        writers == Writers::some || (!is_original && !holds_staged_version(stage, aside, path));
    const bool is_wanted = is_edit || (is_original && originals_ == Originals::keep);
    if (!is_wanted && (writers == Writers::none || !is_original)) {
        remove_file(stage, aside);
        return true;
    }
    const bool is_back = is_wanted && move(stage, aside, path, RENAME_NOREPLACE) == 0;
    const std::string kept = join_path(stage.source, is_back ? path : keep_beside(stage, aside, path));
    if (is_edit) kept_edits_.push_back(kept);
    if (!is_back)
        log::warning(
            format("your version of {} is kept as {}{}", join_path(stage.source, path), kept,
                   is_wanted ? "" : ", since there is no telling whether a program still writes to it"));
    return true;
}

void Leftovers::refuse_if_edits_were_kept() const {
    if (!kept_edits_.empty())
        fail("there is a conflict: what you wrote while the stage was being applied is in {}",
             join(kept_edits_, ", "));
}

}  // namespace runcell::stage
