// Whole files and folders. A relative path starts at `folder`, which defaults to the working folder.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"

namespace runcell {

inline constexpr std::size_t default_read_limit = 64 << 20;

Fd open_file(const std::string& path, int flags, mode_t mode = 0, int folder = AT_FDCWD);
Fd open_if_exists(const std::string& path, int flags, int folder = AT_FDCWD);  // Empty if it does not.
Fd open_folder(const std::string& path, int folder = AT_FDCWD);

bool exists(const std::string& path, int folder = AT_FDCWD);
struct stat status_of(const Fd& file);

// Fails as soon as it has seen more than `limit` bytes.
std::string read_to_end(int fd, std::size_t limit = default_read_limit);
std::string read_again(
    const Fd& file);  // From its start: for a file of procfs or cgroupfs that is kept open.
std::string read_file(const std::string& path, int folder = AT_FDCWD, std::size_t limit = default_read_limit);
std::optional<std::string> read_if_exists(const std::string& path, int folder = AT_FDCWD);

// One write to a file that exists, as procfs and cgroupfs want.
void write_setting(const std::string& path, std::string_view value, int folder = AT_FDCWD);

// Readers see the old contents or the new, never a mix. Does not sync.
void replace_file(const std::string& name, std::string_view contents, const Fd& folder, mode_t mode = 0600);

void lock_file(const Fd& file, int operation, std::string_view name);  // Waits for a flock.

Fd make_memory_file(std::string_view contents = {});  // Positioned at its start.

std::string new_draft_name();
bool is_draft(std::string_view name);  // What replace_file leaves if it is killed.

std::vector<std::string> list_folder(const Fd& folder);  // Sorted, without "." and "..".
void make_folders(const std::string& path, mode_t mode);

// Makes it if need be. Refuses one that another user owns or can write to.
Fd open_private_folder(const std::string& path);

std::string absolute_path(const std::string& path);  // Lexically normal; follows no link.
std::string real_path(const std::string& path);
std::string existing_start(std::string path);  // The path itself, or the nearest folder above it that exists.
std::string path_through_proc(const Fd& file);  // For calls that take no descriptor.

}  // namespace runcell
