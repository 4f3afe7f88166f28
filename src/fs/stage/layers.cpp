#include "fs/stage/layers.h"

#include <dirent.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/path.h"
#include "fs/stage/originals.h"
#include "fs/status.h"

namespace runcell::fs {
namespace {

using Event = StageJournal::Event;

dev_t device_of(const struct statx& status) {
    return makedev(status.stx_dev_major, status.stx_dev_minor);
}

bool anyone_may_read(mode_t mode) {
    return S_ISLNK(mode) || ((mode & S_IROTH) != 0 && (!S_ISDIR(mode) || (mode & S_IXOTH) != 0));
}

}  // namespace

void copy_times(const Fd& folder, const char* name, const struct statx& from) {
    const timespec times[] = {{from.stx_atime.tv_sec, from.stx_atime.tv_nsec},
                              {from.stx_mtime.tv_sec, from.stx_mtime.tv_nsec}};
    check(::utimensat(folder.get(), name, times, AT_SYMLINK_NOFOLLOW), "set times");
}

void set_owner(const Fd& folder, const std::string& name, uid_t uid, gid_t gid) {
    if (::fchownat(folder.get(), name.c_str(), uid, gid, AT_SYMLINK_NOFOLLOW) < 0 && errno != EINVAL &&
        errno != EPERM)
        throw SystemError(errno, "set the owner of", name);
}

Layers::Layers(StageFolders folders)
    : lower_(std::move(folders.lower)),
      upper_(std::move(folders.upper)),
      work_(std::move(folders.work)),
      journal_(std::move(folders.journal)),
      concealer_(lower_, std::move(folders.concealment), std::move(folders.git_index)),
      shared_(journal_.take_shared()),
      screen_(std::move(folders.screen)),
      one_owner_(folders.one_owner),
      lower_top_(lower_.find("/").value().status),
      upper_top_(upper_.find("/").value().status) {
    numbers_.translate(device_of(lower_top_), 0);  // First, so that its numbers stay: git's index has them.
}

bool Layers::is_public(const std::string& path, const struct statx& status) const {
    if (!is_within_any(path, screen_.public_only)) return true;
    if (!anyone_may_read(status.stx_mode)) return false;
    // The workload may have made a folder of the same name as one that it cannot see.
    const std::string folder = parent_path(path);
    const auto above = lower_.find(folder);
    return path == "/" || (above && is_public(folder, above->status));
}

bool Layers::is_left_out(const std::string& path) const {
    for (std::string step = path; step != "/"; step.resize(std::max<std::size_t>(step.rfind('/'), 1))) {
        if (journal_.of(step).hidden) return true;
    }
    return is_within_any(path, screen_.excluded);
}

// A review must know of it: the folder that holds it cannot be removed.
bool Layers::is_concealed(const std::string& path, const Tree::Found& found) const {
    if (!concealer_.conceals(path, found)) return false;
    if (!screen_.is_temporary && !journal_.concealed().contains(path)) journal_.note(Event::concealed, path);
    return true;
}

bool Layers::is_shared(const struct statx& status) const {
    return shared_.contains(status.stx_ino) && device_of(status) == device_of(upper_top_);
}

void Layers::note_restored() {
    is_unsynced_clone_ = true;
    shared_.clear();
}

bool Layers::would_show_lower(const std::string& path) const {
    if (is_left_out(path) || upper_.find(path)) return false;
    return (!is_within_any(path, screen_.public_only) && !concealer_.may_conceal(path)) || find_lower(path);
}

std::optional<Tree::Found> Layers::find_lower(const std::string& path) const {
    if (is_left_out(path)) return std::nullopt;
    std::optional<Tree::Found> found = lower_.find(path);
    if (!found || !is_public(path, found->status) || is_concealed(path, *found)) return std::nullopt;
    if (found->status.stx_mnt_id != lower_top_.stx_mnt_id && backing_of(found->file) == Backing::sealed)
        return std::nullopt;
    return found;
}

void Layers::present(struct statx& status, const std::string& path, bool is_upper) {
    if (is_shared(status)) status.stx_nlink = 1;
    const StageJournal::History history = is_upper ? journal_.of(path) : StageJournal::History{};
    // A folder keeps its number when it is copied, since programs that walk a tree check for that.
    const bool keeps_number = S_ISDIR(status.stx_mode) && history.original && !history.hidden;
    status.stx_ino =
        keeps_number ? history.original->inode : numbers_.translate(device_of(status), status.stx_ino);
    if (one_owner_) status.stx_uid = status.stx_gid = 0;
}

// Two, and one for each folder inside. The client asks after each change in it, too often for a listing.
std::uint32_t Layers::count_links(const std::string& folder, std::uint32_t upper_links) {
    const std::optional<Tree::Found> lower = find_lower(folder);
    if (!lower || !S_ISDIR(lower->status.stx_mode)) return upper_links;
    if (upper_links < 2 || lower->status.stx_nlink < 2) return 1;  // That file system does not count.
    const std::optional<Fingerprint> original = journal_.of(folder).original;
    if (original && original->modified_ns == in_nanoseconds(lower->status.stx_mtime))
        return upper_links + lower->status.stx_nlink - 2 - journal_.folders_taken_from(folder);
    std::uint32_t links = 2;
    for (const auto& [name, type] : list(folder)) {
        if (type == DT_UNKNOWN) return 1;
        if (type == DT_DIR) ++links;
    }
    return links;
}

std::optional<Layers::Found> Layers::find(const std::string& path) {
    std::optional<Tree::Found> found = upper_.find(path);
    const bool is_upper = found && !is_shared(found->status);
    if (!found) found = find_lower(path);
    if (!found) return std::nullopt;
    present(found->status, path, is_upper);
    return Found{std::move(*found), is_upper};
}

Layers::Found Layers::get(const std::string& path) {
    std::optional<Found> found = find(path);
    if (!found) refuse(ENOENT);
    return std::move(*found);
}

std::map<std::string, std::uint8_t> Layers::list(const std::string& path) {
    std::map<std::string, std::uint8_t> names;
    if (upper_.find(path))
        upper_.for_each_item(path, [&](const FolderItem& item) { names.emplace(item.name, item.type); });
    const std::optional<Tree::Found> lower = find_lower(path);
    if (!lower || !S_ISDIR(lower->status.stx_mode)) return names;
    const bool screened = is_within_any(path, screen_.public_only);
    lower_.for_each_item(path, [&](const FolderItem& item) {
        const std::string inner = join_path(path, item.name);
        const bool shows = screened ? find_lower(inner).has_value()
                                    : !journal_.of(inner).hidden && !is_within_any(inner, screen_.excluded);
        if (shows) names.emplace(item.name, item.type);
    });
    return names;
}

Fd Layers::open(const std::string& path, bool is_upper) const {
    if (is_upper) return upper_.open_regular(path, O_RDWR);
    return (!shared_.empty() && upper_.find(path) ? upper_ : lower_).open_regular(path, O_RDONLY);
}

void Layers::make_copy(const std::string& path, const std::string& name, const Tree::Found& original,
                       bool with_contents) const {
    const char* draft = name.c_str();
    const struct statx& status = original.status;
    for (const int kind : {0, AT_REMOVEDIR}) ::unlinkat(work_.get(), draft, kind);
    if (S_ISREG(status.stx_mode)) {
        const Fd copy = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, 0600, work_.get());
        if (with_contents) copy_contents(open(path, false), copy);
    } else if (S_ISDIR(status.stx_mode)) {
        check(::mkdirat(work_.get(), draft, 0700), "copy", path);
    } else if (S_ISLNK(status.stx_mode)) {
        check(::symlinkat(target_of(original.file).c_str(), work_.get(), draft), "copy", path);
    } else {
        if (S_ISCHR(status.stx_mode) || S_ISBLK(status.stx_mode)) refuse(EPERM);
        check(::mknodat(work_.get(), draft, status.stx_mode, 0), "copy", path);
    }
    set_owner(work_, draft, status.stx_uid, status.stx_gid);
    if (!S_ISLNK(status.stx_mode))
        check(::fchmodat(work_.get(), draft, status.stx_mode & ALLPERMS, 0), "copy", path);
    copy_times(work_, draft, status);
}

void Layers::note_original(Event event, const std::string& path, const Tree::Found& original) {
    const bool is_wanted = !screen_.is_temporary && !journal_.of(path).original;
    journal_.note(event, path, Fingerprint::of(original.status),
                  is_wanted ? checksum_at(lower_, path, original) : std::nullopt);
    if (is_wanted && event == Event::copied) keep_original(lower_, path, journal_.of(path), work_);
}

void Layers::move_into_place(const std::string& draft, const std::string& path) {
    const Fd parent = upper_.open_folder(parent_path(path));
    const struct statx parent_status = examine(parent);
    check(::renameat(work_.get(), draft.c_str(), parent.get(), file_name(path).c_str()), "copy", path);
    unsynced_folders_.insert(parent_path(path));
    copy_times(parent, ".", parent_status);
}

void Layers::unshare(const std::string& path, const Tree::Found& shared, bool with_contents) {
    make_copy(path, "0", shared, with_contents);
    if (with_contents) Tree(duplicate(work_.get())).sync({"/0"});
    move_into_place("0", path);
    shared_.erase(shared.status.stx_ino);
}

// Copies are made aside, synced and moved into place, so neither a kill nor a power cut leaves half of one.
// Their lines in the journal need no sync: a copy that has lost its line is a conflict.
void Layers::copy_up_together(const std::vector<std::string>& paths, bool with_contents) {
    std::vector<std::string> filled;
    for (std::size_t index = 0; index < paths.size(); ++index) {
        const std::optional<Tree::Found> original = find_lower(paths[index]);
        if (!original) refuse(ENOENT);
        note_original(Event::copied, paths[index], *original);
        make_copy(paths[index], std::to_string(index), *original, with_contents);
        if (with_contents && S_ISREG(original->status.stx_mode) && original->status.stx_size > 0)
            filled.push_back(format("/{}", index));
    }
    if (!filled.empty()) Tree(duplicate(work_.get())).sync(filled);
    for (std::size_t index = 0; index < paths.size(); ++index)
        move_into_place(std::to_string(index), paths[index]);
}

void Layers::copy_up(const std::string& path, bool with_contents) {
    if (const std::optional<Tree::Found> found = upper_.find(path)) {
        if (is_shared(found->status)) unshare(path, *found, with_contents);
        return;
    }
    if (!find_lower(path)) refuse(ENOENT);
    copy_up(parent_path(path));
    copy_up_together({path}, with_contents);
}

void Layers::sync_copies() {
    if (is_unsynced_clone_) {
        upper_.sync_file_system();
    } else {
        upper_.sync({unsynced_folders_.begin(), unsynced_folders_.end()});
    }
    unsynced_folders_.clear();
    is_unsynced_clone_ = false;
}

Fd Layers::make_way_for(const std::string& path) {
    if (path.size() > longest_path) refuse(ENAMETOOLONG);
    if (!screen_.is_temporary && is_within_any(path, screen_.excluded)) refuse(EACCES);
    if (find_lower(path)) refuse(EEXIST);
    if (journal_.concealed().contains(path) && !is_left_out(path) && lower_.find(path)) refuse(EACCES);
    // Some programs save a file by deleting it first. A whole folder that is made anew is not worth merging.
    if (const StageJournal::History history = journal_.of(path);
        history.hidden && !is_left_out(parent_path(path)))
        keep_original(lower_, path, history, work_);
    copy_up(parent_path(path));
    return upper_.open_folder(parent_path(path));
}

void Layers::hide(const std::string& path) {
    if (const std::optional<Tree::Found> lower = find_lower(path)) note_original(Event::hidden, path, *lower);
}

void Layers::check_may_vanish(const std::string& path) const {
    const auto is_inside = [&](const std::string& excluded) { return is_within(excluded, path); };
    if (std::ranges::any_of(screen_.excluded, is_inside)) refuse(EBUSY);
}

void Layers::check_may_replace(const std::string& path, const Found& found, bool by_folder) {
    if (S_ISDIR(found.status.stx_mode) != by_folder) refuse(by_folder ? ENOTDIR : EISDIR);
    const auto shows = [&](const auto& item) { return find(join_path(path, item.first)).has_value(); };
    if (by_folder && std::ranges::any_of(list(path), shows)) refuse(ENOTEMPTY);
}

void Layers::remove(const std::string& path, bool is_folder) {
    const Found found = get(path);
    check_may_vanish(path);
    check_may_replace(path, found, is_folder);
    copy_up(parent_path(path));
    hide(path);
    const Fd parent = upper_.open_folder(parent_path(path));
    const std::optional<Tree::Found> upper = upper_.find(path);
    check(upper ? ::unlinkat(parent.get(), file_name(path).c_str(), is_folder ? AT_REMOVEDIR : 0)
                : ::utimensat(parent.get(), ".", nullptr, 0),
          "remove", path);
    if (upper) shared_.erase(upper->status.stx_ino);
}

// Adds the path and those below it that show something of the lower tree, each folder before what it holds.
void Layers::list_lower_tree(const std::string& path, std::vector<std::string>& paths) {
    const std::optional<Tree::Found> lower = find_lower(path);
    if (!lower) return;
    paths.push_back(path);
    if (S_ISDIR(lower->status.stx_mode) && S_ISDIR(get(path).status.stx_mode)) {
        for (const auto& [name, type] : list(path)) list_lower_tree(join_path(path, name), paths);
    }
}

// Leaves the path, and all below it, as it looks but wholly in the upper tree.
void Layers::detach(const std::string& path) {
    std::vector<std::string> paths, missing;
    list_lower_tree(path, paths);
    if (paths.empty()) return;
    copy_up(parent_path(path));
    std::ranges::copy_if(paths, std::back_inserter(missing),
                         [&](const std::string& each) { return !upper_.find(each); });
    copy_up_together(missing, true);
    sync_copies();  // Or a power cut could leave the originals hidden, and nothing in their place.
    for (auto each = paths.rbegin(); each != paths.rend(); ++each) hide(*each);
}

void Layers::rename(const std::string& from, const std::string& to, unsigned flags) {
    if ((flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)) != 0) refuse(EINVAL);
    const bool is_folder = S_ISDIR(get(from).status.stx_mode), exchange = (flags & RENAME_EXCHANGE) != 0;
    const std::optional<Found> replaced = find(to);
    if (replaced && (flags & RENAME_NOREPLACE) != 0) refuse(EEXIST);
    if (!replaced && exchange) refuse(ENOENT);
    if (from == to) return;
    if (is_within(to, from) || (exchange && is_within(from, to))) refuse(EINVAL);
    for (const std::string& path : {from, to}) check_may_vanish(path);
    if (replaced && !exchange) check_may_replace(to, *replaced, is_folder);

    if (!replaced) make_way_for(to);
    detach(from);
    if (exchange) detach(to);
    copy_up(parent_path(to));
    // A file covers the one that it replaces. To hide that would delete it, if a power cut undid the rename.
    if (const std::optional<Tree::Found> covered = is_folder ? std::nullopt : find_lower(to)) {
        note_original(Event::copied, to, *covered);
        unsynced_folders_.insert(parent_path(to));
    }
    const std::optional<Tree::Found> lost = exchange || shared_.empty() ? std::nullopt : upper_.find(to);
    check(::renameat2(upper_.open_folder(parent_path(from)).get(), file_name(from).c_str(),
                      upper_.open_folder(parent_path(to)).get(), file_name(to).c_str(), flags),
          "rename", from);
    if (lost) shared_.erase(lost->status.stx_ino);
    if (is_folder) hide(to);  // Last, so that the name is never missing.
}

}  // namespace runcell::fs
