#include "stage/apply.h"

#include <unistd.h>

#include <set>

#include "base/file.h"
#include "base/path.h"
#include "fs/checksum.h"
#include "fs/stage/layers.h"
#include "fs/status.h"

namespace runcell::stage {
namespace {

using Event = fs::StageJournal::Event;

bool has_draft(const Change& change) {
    return change.after && !change.is_folder();
}

bool removes_folder(const Change& change) {
    return change.removes() && S_ISDIR(change.before->mode);
}

// A file keeps its owner, and a new one gets its folder's.
void give_owner(const Change& change, const Fd& folder, const std::string& name) {
    const auto replaced = change.stage->lower.find(change.path);
    const struct statx model =
        replaced && !S_ISDIR(replaced->status.stx_mode) ? replaced->status : fs::examine(folder);
    fs::set_owner(folder, name, model.stx_uid, model.stx_gid);
}

// Returns its path.
std::string write_draft(const Change& change) {
    std::string path = place_for_draft(change);
    const Fd folder = change.stage->lower.open_folder(parent_path(path));
    const std::string draft = file_name(path);
    if (S_ISLNK(change.after->mode)) {
        check(::symlinkat(change.after->target.c_str(), folder.get(), draft.c_str()), "write", change.name);
        give_owner(change, folder, draft);
        return path;
    }
    const Fd staged = change.open_after();
    const Fd copy = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, 0600, folder.get());
    within(change.name, [&] { fs::copy_contents(staged, copy); });
    give_owner(change, folder, draft);
    check(::fchmod(copy.get(), change.applied_mode()), "set the mode of", change.name);
    const timespec times[] = {{0, UTIME_OMIT}, status_of(staged).st_mtim};  // Build tools go by their order.
    check(::futimens(copy.get(), times), "set the time of", change.name);
    return path;
}

// This and the next return false if the user has got there first.
bool make_folder(const Change& change) {
    if (change.removes() && !set_aside(change)) return false;
    if (!change.before || change.removes()) {
        const Fd folder = change.stage->lower.open_folder(parent_path(change.path));
        const std::string name = file_name(change.path);
        const int result = ::mkdirat(folder.get(), name.c_str(), 0700);
        if (result < 0 && errno == EEXIST) return false;
        check(result, "make", change.name);
        give_owner(change, folder, name);
    }
    const Fd made = change.stage->lower.open_folder(change.path, O_RDONLY);
    const mode_t inherited = status_of(made).st_mode & S_ISGID;
    check(::fchmod(made.get(), change.applied_mode() | inherited), "set the mode of", change.name);
    return true;
}

bool remove_folder(const Change& change) {
    const Fd folder = change.stage->lower.open_folder(parent_path(change.path));
    const std::string name = file_name(change.path);
    const int result = ::unlinkat(folder.get(), name.c_str(), AT_REMOVEDIR);
    if (result < 0 && (errno == ENOTEMPTY || errno == ENOTDIR)) return false;
    return check(result, "remove", change.name) == 0;
}

// Removals come last, so that a file which was moved is in one of its places wherever this stops.
void publish(const std::vector<Change>& changes, const std::vector<std::string>& drafts) {
    const auto require = [](const Change& change, bool done) {
        if (!done)
            fail(
                "stopped at a conflict: {} changed or was opened for writing just now; `runcell stage list` "
                "shows what is not yet applied",
                change.name);
    };
    for (std::size_t index = 0; index < changes.size(); ++index) {
        const Change& change = changes[index];
        if (!change.after || removes_folder(change)) continue;
        require(change, change.is_folder() ? make_folder(change)
                        : change.before    ? replace_with_draft(change, drafts[index])
                                           : add_draft(change, drafts[index]));
    }
    for (std::size_t index = changes.size(); index-- > 0;) {
        const Change& change = changes[index];
        if (removes_folder(change)) {
            require(change, remove_folder(change) && (!change.after || add_draft(change, drafts[index])));
        } else if (!change.after) {
            require(change, set_aside(change));
        }
    }
}

void note_all(const std::vector<Change>& changes, Event event) {
    std::set<const Stage*> stages;
    for (const Change& change : changes) {
        const bool replaces = event == Event::applying && change.before;
        change.stage->journal.note(
            event, change.path,
            !replaces          ? fs::Fingerprint{}
            : change.is_forced ? keeps_displaced
                               : change.before->fingerprint,
            change.merged ? std::optional(fs::checksum_of(change.open_after(), change.merged->size()))
                          : std::nullopt);
        stages.insert(change.stage);
    }
    for (const Stage* stage : stages) stage->journal.sync();
}

// Once for each file system, which is far quicker than once for each file.
void sync_folders(const std::vector<Change>& changes) {
    std::set<dev_t> synced;
    for (const Change& change : changes) {
        const Fd folder = change.stage->lower.open_folder(parent_path(place_for_draft(change)));
        if (synced.insert(status_of(folder).st_dev).second)
            check(::syncfs(open_folder(".", folder.get()).get()), "sync", change.stage->source);
    }
}

// For paths that are being applied. Those that the folder now agrees on are settled.
void clear_up(const std::vector<Change>& begun, Leftovers::Originals originals) {
    sync_folders(begun);
    Leftovers leftovers(originals);
    std::vector<Change> done;
    for (const Change& change : begun) {
        Leftovers::remove_draft(*change.stage, change.path);
        leftovers.clear(*change.stage, change.path);
        if (!change_at(*change.stage, change.path)) done.push_back(change);
    }
    sync_folders(begun);
    note_all(done, Event::settled);
    leftovers.refuse_if_edits_were_kept();
}

}  // namespace

void apply(const Batch& batch) {
    const std::vector<Change>& changes = batch.changes;
    note_all(changes, Event::applying);
    try {
        std::vector<std::string> drafts;
        drafts.reserve(changes.size());
        for (const Change& change : changes) drafts.push_back(has_draft(change) ? write_draft(change) : "");
        sync_folders(changes);
        refuse_conflicts(batch);  // Again, since writing may have taken long.
        publish(changes, drafts);
    } catch (const std::runtime_error&) {
        clear_up(changes, Leftovers::Originals::discard);
        throw;
    }
    sync_folders(changes);
    Leftovers leftovers(Leftovers::Originals::discard);
    bool cleared = false;
    for (const Change& change : changes) {
        if (change.before && leftovers.clear(*change.stage, change.path)) cleared = true;
    }
    if (cleared) sync_folders(changes);
    note_all(changes, Event::settled);
    leftovers.refuse_if_edits_were_kept();
}

void recover(const std::vector<Stage>& stages, Leftovers::Originals originals) {
    std::vector<Change> begun;
    for (const Stage& stage : stages) {
        for (const auto& [path, history] : stage.journal.all()) {
            if (history.applying && !history.settled) begun.push_back({&stage, path});
        }
    }
    clear_up(begun, originals);
}

void give_up(const std::vector<Change>& changes) {
    note_all(changes, Event::settled);
}

}  // namespace runcell::stage
