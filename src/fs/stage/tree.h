// A folder in which paths lead only down and through no symlink. They are clean, and "/" is the folder.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <climits>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "fs/file_system.h"

namespace runcell::fs {

// In a stage: room for the longest path that Linux takes, from the deepest folder that it can name. There
// must be some limit, since a review holds every path whole.
inline constexpr std::size_t longest_path = 2 * PATH_MAX;

class Tree {
public:
    struct Found {
        Fd file;  // O_PATH. A symlink is itself the result.
        struct statx status;
    };

    explicit Tree(Fd top) : top_(std::move(top)) {}

    std::optional<Found> find(const std::string& path) const;
    Fd open_folder(const std::string& path, int flags = O_PATH) const;
    Fd open_regular(const std::string& path, int flags) const;

    // But for "." and "..".
    void for_each_item(const std::string& folder, const std::function<void(const FolderItem&)>& visit) const;
    std::vector<std::string> all_paths() const;  // Sorted. The tree may change meanwhile.

    // Puts these files and folders on the disk, if they exist. The tree must lie on one file system.
    void sync(const std::vector<std::string>& paths) const;
    void sync_file_system() const;

private:
    Fd open(const std::string& path, int flags) const;

    Fd top_;
};

std::string target_of(const Fd& symlink);

// Into an empty file. Holes stay holes.
void copy_contents(const Fd& from, const Fd& to);

// Removes a folder of any depth, with all that it holds. It follows no symlink and enters no mount.
void remove_tree(const Fd& parent, const std::string& name);

}  // namespace runcell::fs
