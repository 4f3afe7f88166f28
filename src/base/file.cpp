#include "base/file.h"

#include <dirent.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/path.h"
#include "base/random.h"

namespace runcell {

Fd open_file(const std::string& path, int flags, mode_t mode, int folder) {
    return Fd(check(::openat(folder, path.c_str(), flags | O_CLOEXEC, mode), "open", path));
}

Fd open_if_exists(const std::string& path, int flags, int folder) {
    const int fd = ::openat(folder, path.c_str(), flags | O_CLOEXEC, 0);
    if (fd < 0 && errno == ENOENT) return {};
    return Fd(check(fd, "open", path));
}

Fd open_folder(const std::string& path, int folder) {
    return open_file(path, O_RDONLY | O_DIRECTORY, 0, folder);
}

bool exists(const std::string& path, int folder) {
    struct stat status {};
    return ::fstatat(folder, path.c_str(), &status, 0) == 0;
}

struct stat status_of(const Fd& file) {
    struct stat status {};
    check(::fstat(file.get(), &status), "stat a descriptor");
    return status;
}

std::string read_to_end(int fd, std::size_t limit) {
    std::string contents;
    char buffer[4096];
    while (const std::size_t count = read_some(fd, buffer)) {
        if (count > limit - contents.size()) fail("it is larger than the limit of {} bytes", limit);
        contents.append(buffer, count);
    }
    return contents;
}

std::string read_again(const Fd& file) {
    std::string text;
    char buffer[8192];
    const iovec room{buffer, sizeof buffer};
    while (const ssize_t count = check(::preadv(file.get(), &room, 1, std::ssize(text)), "read a file again"))
        text.append(buffer, count);
    return text;
}

std::string read_file(const std::string& path, int folder, std::size_t limit) {
    const Fd file = open_file(path, O_RDONLY, 0, folder);
    try {
        return read_to_end(file.get(), limit);
    } catch (const SystemError& error) {
        throw SystemError(error.code(), "read", path);
    } catch (const std::exception& error) {
        fail("read {}: {}", path, error.what());
    }
}

std::optional<std::string> read_if_exists(const std::string& path, int folder) {
    const Fd file = open_if_exists(path, O_RDONLY, folder);
    if (!file) return std::nullopt;
    return within(path, [&] { return read_to_end(file.get()); });
}

void write_setting(const std::string& path, std::string_view value, int folder) {
    const Fd file = open_file(path, O_WRONLY, 0, folder);
    if (uninterrupted([&] { return ::write(file.get(), value.data(), value.size()); }) >= 0) return;
    const int code = errno;
    throw SystemError(code, format("write \"{}\" to", value), path);
}

void replace_file(const std::string& name, std::string_view contents, const Fd& folder, mode_t mode) {
    const std::string draft = new_draft_name();
    const Fd file(check(::openat(folder.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode),
                        "create", name));
    try {
        within(name, [&] { write_all(file.get(), contents); });
        check(::renameat(folder.get(), draft.c_str(), folder.get(), name.c_str()), "replace", name);
    } catch (...) {
        ::unlinkat(folder.get(), draft.c_str(), 0);
        throw;
    }
}

void lock_file(const Fd& file, int operation, std::string_view name) {
    check(uninterrupted([&] { return ::flock(file.get(), operation); }), "lock", name);
}

Fd make_memory_file(std::string_view contents) {
    Fd file(check(::memfd_create("runcell", MFD_CLOEXEC), "make a memory file"));
    write_all(file.get(), contents);
    check(::lseek(file.get(), 0, SEEK_SET), "rewind a file");
    return file;
}

std::string new_draft_name() {
    return format(".draft-{:016x}", random_value<std::uint64_t>());
}

bool is_draft(std::string_view name) {
    return name.starts_with(".draft-");
}

std::vector<std::string> list_folder(const Fd& folder) {
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(open_folder(".", folder.get()).release()),
                                                     ::closedir);
    if (!stream) throw SystemError(errno, "list a folder");
    std::vector<std::string> names;
    while (const dirent* entry = ::readdir(stream.get())) {
        const std::string_view name = entry->d_name;
        if (name != "." && name != "..") names.emplace_back(name);
    }
    std::sort(names.begin(), names.end());
    return names;
}

void make_folders(const std::string& path, mode_t mode) {
    if (::mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
    if (errno != ENOENT || path.empty() || parent_path(path) == path)
        throw SystemError(errno, "create", path);
    make_folders(parent_path(path), mode);
    if (::mkdir(path.c_str(), mode) < 0 && errno != EEXIST) throw SystemError(errno, "create", path);
}

Fd open_private_folder(const std::string& path) {
    Fd folder = open_if_exists(path, O_RDONLY | O_DIRECTORY);
    if (!folder) {
        make_folders(path, 0700);
        folder = open_folder(path);
    }
    const struct stat status = status_of(folder);
    if (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        fail("{} is not private: another user owns it or can write to it", path);
    }
    return folder;
}

std::string absolute_path(const std::string& path) {
    return path.starts_with('/') ? clean_path(path) : join_path(real_path("."), path);
}

std::string real_path(const std::string& path) {
    char resolved[PATH_MAX];
    if (::realpath(path.c_str(), resolved) == nullptr) throw SystemError(errno, "resolve", path);
    return resolved;
}

std::string existing_start(std::string path) {
    while (!exists(path) && parent_path(path) != path) path = parent_path(path);
    return path;
}

std::string path_through_proc(const Fd& file) {
    return format("/proc/self/fd/{}", file.get());
}

}  // namespace runcell
