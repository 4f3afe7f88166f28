#include "fs/stage/concealment.h"

#include <dirent.h>
#include <sys/sysmacros.h>

#include <deque>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "fs/stage/secret_files.h"
#include "fs/status.h"

namespace runcell::fs {

FileIdentity FileIdentity::of(const struct statx& status) {
    return {makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
            (status.stx_mask & STATX_BTIME) != 0 ? in_nanoseconds(status.stx_btime) : 0};
}

Concealment Concealment::for_another_folder() const {
    Concealment other = *this;
    for (std::vector<Glob>* globs : {&other.hide, &other.show})
        std::erase_if(*globs, std::mem_fn(&Glob::is_anchored));
    return other;
}

Concealer::Concealer(const Tree& lower, Concealment rules, Fd git_index)
    : lower_(lower),
      rules_(std::move(rules)),
      git_index_(std::move(git_index)),
      known_(rules_.known.begin(), rules_.known.end()) {}

bool Concealer::is_hidden(const std::string& path) const {
    const auto leads_through = [&](const Glob& glob) { return glob.leads_through(path); };
    return any_covers(rules_.hide, path) && std::ranges::none_of(rules_.show, leads_through);
}

bool Concealer::is_guarded(const std::string& path) const {
    return is_within_any(path, rules_.secrets_below) && path.find("/.git/") == std::string::npos;
}

bool Concealer::may_conceal(const std::string& path) const {
    return (is_hidden(path) || (is_guarded(path) && is_name_of_secret(file_name(path)))) &&
           !any_covers(rules_.show, path);
}

bool Concealer::is_key(const std::string& path, const struct statx& status) {
    constexpr std::size_t most_remembered = 1 << 16;
    if (!S_ISREG(status.stx_mode) || status.stx_size == 0 || status.stx_size > largest_key_file) return false;
    const FileIdentity identity = FileIdentity::of(status);
    const std::int64_t changed = in_nanoseconds(status.stx_ctime);
    if (const auto seen = no_keys_.find(identity); seen != no_keys_.end() && seen->second == changed)
        return false;
    try {
        if (holds_private_key(read_to_end(lower_.open_regular(path, O_RDONLY).get()))) return true;
    } catch (const SystemError& error) {
        if (error.code() != EACCES && error.code() != ENOENT)
            throw;  // Then the client cannot read it either.
    }
    if (no_keys_.size() == most_remembered) no_keys_.clear();
    no_keys_[identity] = changed;
    return false;
}

// A folder named .env is one of Python's environments.
bool Concealer::is_secret(const std::string& path, const struct statx& status) {
    if (S_ISDIR(status.stx_mode) || !is_guarded(path)) return false;
    const std::string name = file_name(path);
    const bool is_private = (status.stx_mode & (S_IRGRP | S_IROTH)) == 0;
    return (is_name_of_secret(name) || ((is_private || may_be_name_of_key(name)) && is_key(path, status))) &&
           !is_tracked(path);
}

// A submodule has a file in place of its .git, which says where that is.
Fd Concealer::open_index_of(const std::string& folder) const try {
    if (folder == "/" && git_index_) return duplicate(git_index_.get());
    std::string git = join_path(folder, ".git");
    if (const auto found = lower_.find(git); found && S_ISREG(found->status.stx_mode)) {
        const std::string text = read_to_end(lower_.open_regular(git, O_RDONLY).get(), PATH_MAX);
        git = join_path(folder, trim(std::string_view(text).substr(text.find(':') + 1)));
    }
    return lower_.open_regular(git + "/index", O_RDONLY);
} catch (const std::runtime_error&) {
    return {};
}

bool Concealer::is_tracked(const std::string& path) {
    std::string top = parent_path(path);
    while (top != "/" && !lower_.find(top + "/.git")) top = parent_path(top);
    const auto [entry, is_new] = indexes_.try_emplace(top);
    if (const Fd file = is_new ? open_index_of(top) : Fd())
        entry->second = read_git_index(file).value_or(GitIndex());
    return entry->second.contains(relative_path(path, top));
}

// A symlink's secret is in the file that it leads to.
void Concealer::remember(std::string path, const Tree::Found& found) {
    constexpr int most_links = 8;
    known_.insert(FileIdentity::of(found.status));
    std::string target = S_ISLNK(found.status.stx_mode) ? target_of(found.file) : "";
    for (int links = 0; links < most_links && !target.empty() && !target.starts_with('/'); ++links) {
        path = join_path(parent_path(path), target);
        const std::optional<Tree::Found> next = lower_.find(path);
        if (!next || S_ISDIR(next->status.stx_mode) || is_tracked(path)) return;
        known_.insert(FileIdentity::of(next->status));
        target = S_ISLNK(next->status.stx_mode) ? target_of(next->file) : "";
    }
}

bool Concealer::conceals(const std::string& path, const Tree::Found& found) {
    if (!is_active() || path == "/" || any_covers(rules_.show, path)) return false;
    if (is_hidden(path) || is_secret(path, found.status)) {
        remember(path, found);
        return true;
    }
    // Its other name may be anywhere. A toolchain is full of links, and none of them is the user's.
    const bool is_linked = S_ISREG(found.status.stx_mode) && found.status.stx_nlink > 1;
    if (is_linked && !knows_all_links_ && is_within_any("/", rules_.secrets_below)) {
        survey(SIZE_MAX);
        knows_all_links_ = true;
    }
    return known_.contains(FileIdentity::of(found.status));
}

std::vector<std::string> Concealer::survey(std::size_t most_folders) {
    std::vector<std::string> concealed;
    const bool is_whole = most_folders == SIZE_MAX;
    const auto visit = [&](const std::string& path, bool is_folder) {
        const std::string name = file_name(path);
        const bool may_be_key =
            !is_folder && may_be_name_of_key(name) && (is_whole || name.ends_with(".pem"));
        if (!may_conceal(path) && (!may_be_key || any_covers(rules_.show, path))) return;
        const std::optional<Tree::Found> found = lower_.find(path);
        if (!found || (!is_hidden(path) && !is_secret(path, found->status))) return;
        remember(path, *found);
        if (!is_hidden(parent_path(path))) concealed.push_back(path);
    };
    for (std::deque<std::string> folders = {"/"}; !folders.empty() && most_folders-- > 0;
         folders.pop_front()) {
        try {
            lower_.for_each_item(folders.front(), [&](const FolderItem& item) {
                const std::string path = join_path(folders.front(), item.name);
                const auto found = item.type == DT_UNKNOWN ? lower_.find(path) : std::nullopt;
                const bool is_folder = item.type == DT_DIR || (found && S_ISDIR(found->status.stx_mode));
                visit(path, is_folder);
                if (is_folder && item.name != ".git" && (is_whole || item.name != "node_modules"))
                    folders.push_back(path);
            });
        } catch (const SystemError& error) {
            if (error.code() != EACCES && error.code() != ENOENT && error.code() != ENAMETOOLONG) throw;
        }
    }
    std::ranges::sort(concealed);
    return concealed;
}

}  // namespace runcell::fs
