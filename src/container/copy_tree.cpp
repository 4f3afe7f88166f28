#include "container/copy_tree.h"

#include <sys/sendfile.h>
#include <unistd.h>

#include <climits>

#include "base/error.h"
#include "base/file.h"

namespace runcell::container {
namespace {

void copy_entry(const Fd& from, const Fd& to, const std::string& name) {
    struct stat status {};
    check(::fstatat(from.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "stat", name);
    const auto open_source = [&] {
        return open_file(name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0, from.get());
    };
    if (S_ISDIR(status.st_mode)) {
        check(::mkdirat(to.get(), name.c_str(), 0700), "create", name);
        copy_tree(open_source(), open_folder(name, to.get()));
    } else if (S_ISREG(status.st_mode)) {
        const Fd source = open_source();
        const Fd copy = open_file(name, O_WRONLY | O_CREAT | O_EXCL, 0600, to.get());
        while (check(::sendfile(copy.get(), source.get(), nullptr, INT_MAX), "copy", name) > 0) {
        }
    } else if (S_ISLNK(status.st_mode)) {
        char target[PATH_MAX + 1] = {};
        check(::readlinkat(from.get(), name.c_str(), target, PATH_MAX), "read link", name);
        check(::symlinkat(target, to.get(), name.c_str()), "link", name);
    } else {
        check(::mknodat(to.get(), name.c_str(), status.st_mode, status.st_rdev), "create", name);
    }
    // An owner that the user namespace does not map cannot be given; the copy is then root's.
    if (::fchownat(to.get(), name.c_str(), status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != EINVAL) throw SystemError(errno, "chown", name);
        status.st_mode &= ~(S_ISUID | S_ISGID);
    }
    if (!S_ISLNK(status.st_mode))
        check(::fchmodat(to.get(), name.c_str(), status.st_mode & 07777, 0), "chmod", name);
}

}  // namespace

void copy_tree(const Fd& from, const Fd& to) {
    for (const std::string& name : list_folder(from)) copy_entry(from, to, name);
}

}  // namespace runcell::container
