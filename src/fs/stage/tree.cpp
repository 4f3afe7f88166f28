#include "fs/stage/tree.h"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/random.h"
#include "fs/folder_cursor.h"
#include "fs/status.h"

namespace runcell::fs {
namespace {

int open_beneath(const Fd& folder, const char* path, int flags, std::uint64_t more = 0) {
    const open_how how{.flags = static_cast<std::uint64_t>(flags | O_NOFOLLOW | O_CLOEXEC),
                       .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | more};
    return static_cast<int>(
        uninterrupted([&] { return ::syscall(SYS_openat2, folder.get(), path, &how, sizeof how); }));
}

Fd enter(const Fd& parent, const std::string& name) {
    return Fd(
        check(open_beneath(parent, name.c_str(), O_RDONLY | O_DIRECTORY, RESOLVE_NO_XDEV), "enter", name));
}

bool remove_unless_folder(const Fd& parent, const std::string& name) {
    const int result = ::unlinkat(parent.get(), name.c_str(), 0);
    return (result == 0 || errno != EISDIR) && check(result, "remove", name) == 0;
}

}  // namespace

Fd Tree::open(const std::string& path, int flags) const {
    // Linux takes only so much of a path at once. A store's own folders may lengthen a stage's longest.
    const bool in_parts = path.size() > PATH_MAX && path.size() < longest_path + PATH_MAX;
    const std::size_t cut = in_parts ? path.find('/', path.size() - PATH_MAX) : std::string::npos;
    if (cut == std::string::npos) return Fd(open_beneath(top_, path == "/" ? "." : path.c_str() + 1, flags));
    const Fd folder = open(path.substr(0, cut), O_PATH | O_DIRECTORY);
    return Fd(folder ? open_beneath(folder, &path[cut + 1], flags) : -1);
}

std::optional<Tree::Found> Tree::find(const std::string& path) const {
    Fd file = open(path, O_PATH);
    if (!file && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) return std::nullopt;
    check(file.get(), "open", path);
    const struct statx status = examine(file);
    return Found{std::move(file), status};
}

Fd Tree::open_folder(const std::string& path, int flags) const {
    Fd folder = open(path, flags | O_DIRECTORY);
    check(folder.get(), "open", path);
    return folder;
}

Fd Tree::open_regular(const std::string& path, int flags) const {
    Fd file = open(path, flags | O_NONBLOCK | O_NOCTTY);
    check(file.get(), "open", path);
    if (!S_ISREG(examine(file).stx_mode)) throw SystemError(ESTALE, "open", path);
    return file;
}

void Tree::for_each_item(const std::string& folder,
                         const std::function<void(const FolderItem&)>& visit) const {
    const Fd opened = open_folder(folder, O_RDONLY);
    FolderCursor cursor;
    for (; const std::optional<FolderItem> item = cursor.peek(opened); cursor.advance()) {
        if (item->name != "." && item->name != "..") visit(*item);
    }
}

std::vector<std::string> Tree::all_paths() const {
    std::vector<std::string> paths = {"/"};
    for (std::vector<std::string> folders = paths; !folders.empty();) {
        const std::string folder = std::move(folders.back());
        folders.pop_back();
        try {
            for_each_item(folder, [&](const FolderItem& item) {
                paths.push_back(join_path(folder, item.name));
                if (item.type == DT_DIR || item.type == DT_UNKNOWN) folders.push_back(paths.back());
            });
        } catch (const SystemError& error) {
            if (error.code() != ENOENT && error.code() != ENOTDIR && error.code() != ELOOP) throw;
        }
    }
    std::ranges::sort(paths);
    return paths;
}

// Each fsync waits for the disk, but syncfs also waits for all that others have written.
void Tree::sync(const std::vector<std::string>& paths) const {
    constexpr std::size_t most_synced_singly = 64;
    if (paths.size() > most_synced_singly) return sync_file_system();
    for (const std::string& path : paths) {
        const std::optional<Found> found = find(path);
        if (!found || (!S_ISREG(found->status.stx_mode) && !S_ISDIR(found->status.stx_mode))) continue;
        const Fd file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
        if (!file) return sync_file_system();
        check(::fsync(file.get()), "sync", path);
    }
}

void Tree::sync_file_system() const {
    check(::syncfs(open_folder("/", O_RDONLY).get()), "sync");
}

std::string target_of(const Fd& symlink) {
    char target[PATH_MAX];
    return {target, target + check(::readlinkat(symlink.get(), "", target, sizeof target), "read a symlink")};
}

void copy_contents(const Fd& from, const Fd& to) {
    check(::ftruncate(to.get(), static_cast<off_t>(examine(from).stx_size)), "copy a file");
    for (off_t at = 0; (at = ::lseek(from.get(), at, SEEK_DATA)) >= 0;) {
        const off_t end = check(::lseek(from.get(), at, SEEK_HOLE), "copy a file");
        check(::lseek(to.get(), at, SEEK_SET), "copy a file");
        if (check(::sendfile(to.get(), from.get(), &at, end - at), "copy a file") == 0) return;
    }
    if (errno != ENXIO) throw SystemError(errno, "copy a file");
}

// A workload can nest folders deeper than any stack or path, so each is first moved up to the top.
void remove_tree(const Fd& parent, const std::string& name) {
    const Fd top = enter(parent, name);
    for (std::vector<std::string> left = list_folder(top); !left.empty();) {
        const std::string next = std::move(left.back());
        left.pop_back();
        if (remove_unless_folder(top, next)) continue;
        const Fd folder = enter(top, next);
        for (const std::string& inner : list_folder(folder)) {
            if (remove_unless_folder(folder, inner)) continue;
            left.push_back(format("{:016x}", random_value<std::uint64_t>()));
            check(::renameat(folder.get(), inner.c_str(), top.get(), left.back().c_str()), "remove", inner);
        }
        check(::unlinkat(top.get(), next.c_str(), AT_REMOVEDIR), "remove", next);
    }
    check(::unlinkat(parent.get(), name.c_str(), AT_REMOVEDIR), "remove", name);
}

}  // namespace runcell::fs
