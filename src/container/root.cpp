#include "container/root.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <climits>

#include "base/error.h"

namespace runcell::container {

FileIdentity identity_of(const Fd& file) {
    struct statx status {};
    check(::statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status), "stat a file");
    return {makedev(status.stx_dev_major, status.stx_dev_minor), S_ISDIR(status.stx_mode)};
}

Fd Root::find(const std::string& path) const {
    return look_up(path, 0);
}

Fd Root::find_without_following(const std::string& path) const {
    return look_up(path, O_NOFOLLOW);
}

Fd Root::look_up(const std::string& path, unsigned flags) const {
    open_how how{.flags = flags | O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    // The kernel gives up on ".." whenever anything on the machine is renamed or mounted meanwhile.
    for (int attempts_left = 1000;; --attempts_left) {
        const auto fd =
            static_cast<int>(::syscall(SYS_openat2, folder_.get(), path.c_str(), &how, sizeof how));
        if (fd < 0 && errno == EAGAIN && attempts_left > 0) continue;
        if (fd < 0 && (errno == ENOENT || errno == ENOTDIR)) return {};
        return Fd(check(fd, "open", path));
    }
}

Fd Root::open(const std::string& path) const {
    Fd file = find(path);
    if (!file) throw SystemError(errno, "open", path);
    return file;
}

// Paths are not cleaned here: "link/.." is the kernel's to resolve.
Fd Root::make(const std::string& path, bool folder, int links_followed) const {
    if (Fd existing = find(path)) return existing;
    if (links_followed > 40) throw SystemError(ELOOP, "create", path);

    const std::string trimmed = path.substr(0, path.find_last_not_of('/') + 1);
    const std::size_t slash = trimmed.rfind('/');
    const std::string parent_path = slash == std::string::npos ? "/" : trimmed.substr(0, slash + 1);
    const std::string name = trimmed.substr(slash + 1);
    const Fd parent = make(parent_path, true, links_followed);

    const int made = folder ? ::mkdirat(parent.get(), name.c_str(), 0755)
                            : ::mknodat(parent.get(), name.c_str(), S_IFREG | 0644, 0);
    if (made == 0) return open(path);
    if (errno != EEXIST) throw SystemError(errno, "create", path);

    // It is a dangling link, or somebody else has just made it.
    std::string target(PATH_MAX, '\0');
    const ssize_t length = ::readlinkat(parent.get(), name.c_str(), target.data(), target.size());
    if (length <= 0) return open(path);
    target.resize(length);
    return make(target.starts_with('/') ? target : parent_path + target, folder, links_followed + 1);
}

}  // namespace runcell::container
