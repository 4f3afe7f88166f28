// files_rules [--staged] FOLDER...: checks owners, permissions, attributes and names. Needs Docker's
// capabilities.
#include <dirent.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "base/socket.h"
#include "test/programs/files.h"

namespace runcell::test {
namespace {

constexpr uid_t user = 1000;
constexpr gid_t own_group = 1001, extra_group = 1002;

void as_user(const std::function<void()>& body, int line = __builtin_LINE()) {
    const Process child = in_child([&] {
        require(::setgroups(1, &extra_group) == 0 && ::setgid(own_group) == 0 && ::setuid(user) == 0);
        body();
    });
    require(child.reap() == 0, line);
}

mode_t mode_at(const char* path) {
    struct statx status {};  // To ask for more could refresh a stale mode.
    require(::statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_MODE, &status) == 0);
    return status.stx_mode & ALLPERMS;
}

bool is_denied(const char* path, int flags) {
    return failed_with(::open(path, flags | O_CLOEXEC, 0644), EACCES);
}

// Everything for the owner, `permitted` for `user`, and nothing for anyone else.
void set_acl(const char* path, const char* name, __le16 permitted) {
    const struct {
        posix_acl_xattr_header header;
        posix_acl_xattr_entry entries[5];
    } acl{{POSIX_ACL_XATTR_VERSION},
          {{ACL_USER_OBJ, 7}, {ACL_USER, permitted, user}, {ACL_GROUP_OBJ}, {ACL_MASK, 7}, {ACL_OTHER}}};
    require(::setxattr(path, name, &acl, sizeof acl, 0) == 0);
}

void owners() {
    make_file("roots", "", 0600);
    as_user([] {
        ::umask(027);
        make_file("file", "", 0666);
        require(::mkdir("folder", 0777) == 0 && ::symlink("file", "link") == 0 &&
                ::mkfifo("fifo", 0666) == 0);
        require(is_denied("roots", O_RDONLY));
        require(failed_with(::chmod("roots", 0666), EPERM));
        require(failed_with(::chown("file", 0, -1), EPERM));
    });
    for (const char* name : {"file", "folder", "link", "fifo"}) {
        require(status_at(name).st_uid == user && status_at(name).st_gid == own_group);
    }
    require(mode_at("file") == 0640 && mode_at("folder") == 0750);
    require(::lchown("link", 4'000'000'000, 7) == 0);
    require(status_at("link").st_uid == 4'000'000'000 && status_at("file").st_uid == user);
}

void groups() {
    require(::mkdir("team", 0) == 0 && ::chown("team", 0, extra_group) == 0 && ::chmod("team", 02770) == 0);
    as_user([] {
        make_file("team/file");
        require(::mkdir("team/folder", 0755) == 0);
        make_file("own");
        require(::chown("own", -1, extra_group) == 0);
        require(failed_with(::chown("own", -1, 7), EPERM));
    });
    require(status_at("team/file").st_gid == extra_group && mode_at("team/folder") == 02755);
}

void permissions() {
    require(::mkdir("sticky", 01777) == 0 && ::mkdir("closed", 0700) == 0);
    make_file("sticky/roots", "", 0666);
    make_file("closed/file");
    as_user([] {
        require(failed_with(::unlink("sticky/roots"), EPERM));
        require(is_denied("closed/file", O_RDONLY) && is_denied("closed/new", O_WRONLY | O_CREAT));
        require(::utimensat(AT_FDCWD, "sticky/roots", nullptr, 0) == 0);

        // As git writes its objects: permission is checked at the open, and never again.
        const Fd object = make_file("object", "data", 0444);
        require(::ftruncate(object.get(), 2) == 0 && ::fsync(object.get()) == 0);
        require(is_denied("object", O_WRONLY) && read_file("object") == "da");
    });
}

void set_id_bits() {
    const std::function<bool(int)> changes[] = {
        [](int file) { return ::write(file, "x", 1) == 1; },
        [](int file) { return ::ftruncate(file, 1) == 0; },
        [](int file) { return ::fallocate(file, 0, 0, 100) == 0; },
    };
    make_file("program", "", 06777);
    require(::mkfifo("fifo", 06777) == 0 && mode_at("program") == 06777 && mode_at("fifo") == 06777);
    for (const auto& change : changes) {
        for (const int access : {O_WRONLY, O_RDWR}) {
            require(::chmod("program", 06777) == 0);
            as_user([&] { require(change(open_file("program", access).get())); });
            require(mode_at("program") == 0777);
        }
    }
    require(::chmod("program", 06777) == 0);
    write_setting("program", "root may");
    require(mode_at("program") == 06777);
    require(::chown("program", user, -1) == 0 && mode_at("program") == 0777);

    for (const char* name : {"program", "fifo"}) {
        for (const gid_t group : {own_group, gid_t(-1)})
            require(::chmod(name, 06777) == 0 && ::chown(name, -1, group) == 0 && mode_at(name) == 0777);
    }
}

void truncating_open() {
    make_file("program", "code", 06777);
    open_file("program", O_WRONLY | O_TRUNC);
    require(mode_at("program") == 06777);
    as_user([] { open_file("program", O_WRONLY | O_TRUNC); });
    require(status_at("program").st_mode == (S_IFREG | 0777));
}

void extended_attributes() {
    const std::string value = std::string(2000, 'v') + '\0';
    std::string back(value.size(), '?');
    make_file("file");
    require(::setxattr("file", "user.a", value.data(), value.size(), XATTR_CREATE) == 0);
    require(failed_with(::setxattr("file", "user.a", "", 0, XATTR_CREATE), EEXIST));
    require(failed_with(::getxattr("file", "user.a", back.data(), 10), ERANGE));
    require(::getxattr("file", "user.a", back.data(), back.size()) > 0 && back == value);
    require(::listxattr("file", back.data(), back.size()) > 0 && back.find("user.a") != std::string::npos);
    as_user([] { require(failed_with(::removexattr("file", "user.a"), EACCES)); });
    require(::removexattr("file", "user.a") == 0);
    require(failed_with(::getxattr("file", "user.a", nullptr, 0), ENODATA));
}

void access_lists() {
    make_file("file", "", 0600);
    set_acl("file", "system.posix_acl_access", ACL_READ);
    as_user([] { require(read_file("file").empty() && is_denied("file", O_WRONLY)); });
    require(mode_at("file") == 0770 && ::chmod("file", 0700) == 0);
    as_user([] { require(is_denied("file", O_RDONLY)); });

    set_acl(".", "system.posix_acl_default", ACL_READ | ACL_WRITE);
    ::umask(077);
    make_file("heir", "", 0666);
    require(mode_at("heir") == 0660);
    as_user([] { write_setting("heir", "allowed"); });
}

void file_capabilities() {
    const vfs_cap_data raw{VFS_CAP_REVISION_2 | VFS_CAP_FLAGS_EFFECTIVE, {{1 << CAP_NET_RAW}}};
    make_file("busybox", read_file("/bin/busybox"), 0777);
    const auto has_it = [] {
        const auto line = output_of("./busybox", {"busybox", "grep", "CapEff", "/proc/self/status"}, {});
        return line.find("0000000000002000") != std::string::npos;
    };
    require(::setxattr("busybox", "security.capability", &raw, sizeof raw, 0) == 0);
    as_user([&] {
        require(has_it());
        write_all(open_file("busybox", O_WRONLY | O_APPEND).get(), "x");
        require(!has_it());
    });
}

void links() {
    const Fd file = make_file("first", "a");
    require(::link("first", "second") == 0 && status_at("first").st_nlink == 2);
    require(status_at("first").st_ino == status_at("second").st_ino);
    write_all(file.get(), "b");
    require(status_at("second").st_size == 2 && ::chmod("second", 0640) == 0 && mode_at("first") == 0640);
    require(::link("second", "third") == 0 && status_at("first").st_nlink == 3);
    require(::rename("third", "first") == 0 && ::unlink("third") == 0 && status_at("second").st_nlink == 2);
    require(::unlink("second") == 0 && read_file("first") == "ab" && status_of(file).st_nlink == 1);

    require(::unlink("first") == 0 && status_of(file).st_nlink == 0 && ::fchmod(file.get(), 0600) == 0);
    require(read_file(path_through_proc(file)) == "ab");

    const std::string target(4095, 't');
    std::string back(4096, '\0');
    require(::symlink(target.c_str(), "long") == 0 && ::readlink("long", back.data(), back.size()) == 4095);
}

void many_links() {
    make_file("0", "data");
    for (int name = 1; name < 20; ++name) require(::link("0", std::to_string(name).c_str()) == 0);
    for (int name = 0; name < 20; ++name) {
        require(status_at("19").st_nlink == 20U - name && read_file("19") == "data");
        require(::unlink(std::to_string(name).c_str()) == 0);
    }
    make_file("heir");
    require(read_file("heir").empty() && status_at("heir").st_nlink == 1);
}

void renames() {
    const Fd old = make_file("name", "old");
    make_file("draft", "new");
    require(failed_with(::renameat2(AT_FDCWD, "draft", AT_FDCWD, "name", RENAME_NOREPLACE), EEXIST));
    require(::rename("draft", "name") == 0 && read_file("name") == "new");
    require(read_file(path_through_proc(old)) == "old");

    require(::mkdir("folder", 0755) == 0);
    const Fd folder = open_folder("folder");
    make_file("folder/inner", "inner");
    require(::renameat2(AT_FDCWD, "folder", AT_FDCWD, "name", RENAME_EXCHANGE) == 0);
    require(read_file("folder") == "new" && read_file("inner", folder.get()) == "inner");
    require(failed_with(::rmdir("name"), ENOTEMPTY));
}

void listings() {
    const std::string odd = std::string(250, 'n') + "\xff\n\\ *";
    make_file(odd.c_str());
    require(failed_with(::mkdir((odd + 'x').c_str(), 0755), ENAMETOOLONG));
    for (int index = 0; index < 40; ++index) require(::mkdir(format("{:0>200}", index).c_str(), 0755) == 0);
    require(list_folder(open_folder(".")).size() == 41 && list_folder(open_folder(".")).back() == odd);

    // Removing entries during a listing must hide none of the others.
    DIR* folder = ::opendir(".");
    while (const dirent* entry = ::readdir(folder)) {
        if (entry->d_name[0] == '.') continue;
        require(entry->d_ino == status_at(entry->d_name).st_ino);
        require(::unlinkat(AT_FDCWD, entry->d_name, entry->d_type == DT_DIR ? AT_REMOVEDIR : 0) == 0);
    }
    ::closedir(folder);
    require(list_folder(open_folder(".")).empty());
}

void timestamps() {
    const timespec chosen[] = {{-86400, 1}, {4'000'000'000, 999'999'999}};
    const Fd file = make_file("file", "data");
    require(::futimens(file.get(), chosen) == 0);
    const struct stat status = status_at("file");
    require(status.st_atim.tv_sec == -86400 && status.st_mtim.tv_nsec == 999'999'999);
    write_all(file.get(), "more");
    require(status_at("file").st_mtime < chosen[1].tv_sec);

    require(::utimensat(AT_FDCWD, ".", chosen, 0) == 0 && ::mkdir("folder", 0755) == 0);
    require(status_at(".").st_mtime < chosen[1].tv_sec);
}

void special_files() {
    require(::mknod("null", S_IFCHR | 0666, makedev(1, 3)) == 0);
    require(::mknod("wide", S_IFBLK, makedev(259, 70000)) == 0);
    require(status_at("null").st_rdev == makedev(1, 3) && status_at("wide").st_rdev == makedev(259, 70000));

    require(::mkfifo("fifo", 0600) == 0);
    const Process writer = in_child([] { write_setting("fifo", "through"); });
    require(read_file("fifo") == "through" && writer.reap() == 0);

    const Fd here = open_folder(".");
    const Fd listener = listen_at(here, "socket");
    write_all(connect_at(here, "socket").get(), "across");
    require(read_to_end(accept_connection(listener).get()) == "across");
}

}  // namespace
}  // namespace runcell::test

int main(int count, char** arguments) {
    using namespace runcell::test;
    Checks checks = {{"owners", owners},
                     {"groups", groups},
                     {"permissions", permissions},
                     {"set-id-bits", set_id_bits},
                     {"truncating-open", truncating_open},
                     {"links", links},
                     {"many-links", many_links},
                     {"renames", renames},
                     {"listings", listings},
                     {"timestamps", timestamps}};
    const bool staged = count > 1 && std::string_view(arguments[1]) == "--staged";
    if (!staged) {
        checks.insert({{"extended-attributes", extended_attributes},
                       {"access-lists", access_lists},
                       {"file-capabilities", file_capabilities},
                       {"special-files", special_files}});
    }
    return run_checks(checks, {arguments + (staged ? 2 : 1), arguments + count});
}
