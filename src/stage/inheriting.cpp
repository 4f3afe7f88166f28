#include "stage/inheriting.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <ranges>

#include "base/file.h"
#include "fs/stage/layers.h"
#include "fs/stage/originals.h"
#include "stage/reconciling.h"

namespace runcell::stage {
namespace {

using Event = fs::StageJournal::Event;

class Heir {
public:
    Heir(const fs::Tree& earlier, const Fd& fresh)
        : journal(open_file("journal", O_RDWR, 0, fresh.get())),
          earlier_(earlier),
          upper_(open_folder("upper", fresh.get())) {}

    // The folder that holds it must have been taken.
    void take(const std::string& path, const struct statx& status) {
        if (S_ISDIR(status.stx_mode)) {
            if (path != "/")
                check(::mkdirat(upper_.open_folder(parent_path(path)).get(), file_name(path).c_str(), 0700),
                      "take over", path);
            folders_[path] = status;
        } else {
            names_[status.stx_ino].push_back(path);
        }
    }

    bool has_folder(const std::string& path) const { return path == "/" || folders_.contains(path); }

    void finish() {
        for (const auto& [inode, paths] : names_) {
            // The names of a hard link must stay one file when it is written, so it cannot be shared.
            const struct statx status = earlier_.find(paths.front()).value().status;
            if (paths.size() > 1 && S_ISREG(status.stx_mode)) {
                copy(paths.front(), status);
            } else {
                link(earlier_, paths.front(), paths.front());
                journal.note(Event::shared, "/", {.inode = inode});
            }
            for (std::size_t other = 1; other < paths.size(); ++other)
                link(upper_, paths.front(), paths[other]);
        }
        for (const auto& [path, status] : std::views::reverse(folders_)) set_attributes(path, status);
    }

    fs::StageJournal journal;

private:
    void link(const fs::Tree& tree, const std::string& from, const std::string& to) const {
        check(::linkat(tree.open_folder(parent_path(from)).get(), file_name(from).c_str(),
                       upper_.open_folder(parent_path(to)).get(), file_name(to).c_str(), 0),
              "take over", to);
    }

    void copy(const std::string& path, const struct statx& status) const {
        fs::copy_contents(earlier_.open_regular(path, O_RDONLY),
                          open_file(file_name(path), O_WRONLY | O_CREAT | O_EXCL, 0600,
                                    upper_.open_folder(parent_path(path)).get()));
        set_attributes(path, status);
    }

    void set_attributes(const std::string& path, const struct statx& status) const {
        const Fd parent = upper_.open_folder(parent_path(path));
        const std::string name = path == "/" ? "." : file_name(path);
        fs::set_owner(parent, name, status.stx_uid, status.stx_gid);
        check(::fchmodat(parent.get(), name.c_str(), status.stx_mode & ALLPERMS, 0), "take over", path);
        fs::copy_times(parent, name.c_str(), status);
    }

    const fs::Tree& earlier_;
    const fs::Tree upper_;
    std::map<std::string, struct statx> folders_;
    std::map<std::uint64_t, std::vector<std::string>> names_;  // By inode.
};

// One that is there only for what it holds looks as the user's does now.
void take_folder_above(const Stage& stage, const std::string& path, Heir& heir) {
    const std::string folder = parent_path(path);
    if (heir.has_folder(folder)) return;
    take_folder_above(stage, folder, heir);
    const std::optional<fs::Tree::Found> staged = stage.upper.find(folder), users = stage.lower.find(folder);
    if (!staged || !S_ISDIR(staged->status.stx_mode)) return;
    struct statx status = staged->status;
    if (users && S_ISDIR(users->status.stx_mode)) {
        heir.journal.note(Event::copied, folder, fs::Fingerprint::of(users->status));
        status.stx_mode = users->status.stx_mode;
    }
    heir.take(folder, status);
}

void take_history(const Change& change, Heir& heir, const Fd& work) {
    const fs::StageJournal::History history = change.stage->journal.of(change.path);
    if (!history.original) return;
    fs::Fingerprint original = *history.original;
    // The new run begins later, which must not make a conflict pass.
    if (is_original_in_doubt(change, history)) original.changed_ns = INT64_MAX;
    heir.journal.note(history.hidden && change.removes() ? Event::hidden : Event::copied, change.path,
                      original, history.checksum);
    const std::string name = history.checksum ? fs::name_of_original(history) : "";
    if (!name.empty() && ::linkat(change.stage->work.get(), name.c_str(), work.get(), name.c_str(), 0) < 0 &&
        errno != ENOENT && errno != EEXIST)
        throw SystemError(errno, "take over the original of", change.path);
}

// Documentation/filesystems/overlayfs.rst, on whiteouts and opaque directories.
bool is_whiteout(const struct statx& status) {
    return S_ISCHR(status.stx_mode) && status.stx_rdev_major == 0 && status.stx_rdev_minor == 0;
}

bool is_opaque(const fs::Tree::Found& found) {
    char value = 0;
    return S_ISDIR(found.status.stx_mode) &&
           ::getxattr(path_through_proc(found.file).c_str(), "trusted.overlay.opaque", &value, 1) == 1 &&
           value == 'y';
}

}  // namespace

void inherit_changes(const std::vector<Stage>& earlier, const std::string& source, const Fd& fresh) {
    const auto stage = std::ranges::find(earlier, source, &Stage::source);
    if (stage == earlier.end()) return;
    Heir heir(stage->upper, fresh);
    const Fd work = open_folder("work", fresh.get());
    for (const Change& change : changes_in({&*stage, 1})) {
        take_folder_above(*stage, change.path, heir);
        take_history(change, heir, work);
        if (const auto staged = stage->upper.find(change.path)) heir.take(change.path, staged->status);
    }
    for (const std::string& path : stage->journal.concealed()) {
        if (heir.journal.of(parent_path(path)).hidden) heir.journal.note(Event::concealed, path);
    }
    heir.finish();
}

std::vector<std::string> inherit_root(const Fd& earlier_store, const Fd& fresh,
                                      const std::function<bool(const std::string&)>& is_skipped) {
    const fs::Tree upper(open_file("upper", O_PATH | O_DIRECTORY, 0, earlier_store.get()));
    const fs::StageJournal journal(open_file("journal", O_RDONLY, 0, earlier_store.get()));
    Heir heir(upper, fresh);
    std::vector<std::string> changed;
    for (const auto& [path, history] : journal.all()) {
        if (!history.original || is_skipped(path)) continue;
        heir.journal.note(history.hidden ? Event::hidden : Event::copied, path, *history.original);
        if (history.hidden) changed.push_back(path);
    }
    for (const std::string& path : upper.all_paths()) {
        if (is_skipped(path)) continue;
        const fs::Tree::Found found = upper.find(path).value();
        const bool hides = is_whiteout(found.status) || is_opaque(found);
        if (hides) heir.journal.note(Event::hidden, path);
        if (!is_whiteout(found.status)) heir.take(path, found.status);
        if (hides || !S_ISDIR(found.status.stx_mode)) changed.push_back(path);
    }
    heir.finish();
    return changed;
}

}  // namespace runcell::stage
