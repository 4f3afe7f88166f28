// What only a hostile kernel would send, and the mounts that are there to stop it.
#include <linux/capability.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <random>

#include "test/fs/guest.h"

namespace runcell::test {
namespace {

using testing::ElementsAre;

void mount_at(const std::string& path, const std::string& source, const char* type, unsigned long flags = 0,
              const std::string& options = {}) {
    check(::mount(source.c_str(), path.c_str(), type, flags, options.c_str()), "mount", path);
}

void bind_read_only(const std::string& path, const std::string& source) {
    mount_at(path, source, nullptr, MS_BIND);
    mount_at(path, "", nullptr, MS_BIND | MS_REMOUNT | MS_RDONLY);
}

// The export is `tree`. Beside it lies a sentinel, and inotify tells if anything so much as opens it.
class HostileGuest : public testing::Test {
protected:
    HostileGuest() {
        make_folders(tree, 0755);
        make_folders(outside, 0755);
        scratch.write("outside/sentinel", "secret");
        check(::inotify_add_watch(watcher.get(), outside.c_str(), IN_ALL_EVENTS), "watch", outside);
    }

    void TearDown() override {
        EXPECT_FALSE(wait_readable({watcher.get()}, std::chrono::milliseconds(0)))
            << "the sentinel was touched";
        EXPECT_EQ(read_file(sentinel), "secret");
    }

    std::string in_tree(const std::string& name) const { return tree + '/' + name; }
    mode_t mode_of(const std::string& name) const { return host_status(in_tree(name)).st_mode & ALLPERMS; }

    void plant(const std::string& name, mode_t mode, uid_t uid = ::geteuid(), gid_t gid = ::getegid()) const {
        scratch.write("tree/" + name, "contents");
        check(::chown(in_tree(name).c_str(), uid, gid), "chown", name);
        check(::chmod(in_tree(name).c_str(), mode), "chmod", name);
    }

    void plant_symlink(const std::string& name, const std::string& target) const {
        check(::symlink(target.c_str(), in_tree(name).c_str()), "link", name);
    }

    Scratch scratch;
    const std::string tree = scratch / "tree", outside = scratch / "outside",
                      sentinel = outside + "/sentinel";
    const Fd watcher{::inotify_init1(IN_CLOEXEC)};
    const Guest::Options plain_user{.authority = {{1000}, {1000}, 0}};
    const std::string net_raw = bytes(vfs_cap_data{VFS_CAP_REVISION_2, {{1 << CAP_NET_RAW}}});
};

TEST_F(HostileGuest, NamesLeadOnlyDown) {
    Guest guest(tree);
    const std::uint64_t file = guest.create(guest.root, "f").node;
    for (const std::string& name :
         std::vector<std::string>{"", ".", "..", "../outside/sentinel", sentinel, "a/"}) {
        EXPECT_EQ(guest.lookup(guest.root, name).error, EINVAL) << name;
        EXPECT_EQ(guest.try_create(guest.root, name).error, EINVAL) << name;
        EXPECT_EQ(guest.make_folder(guest.root, name).error, EINVAL) << name;
        EXPECT_EQ(guest.link(file, guest.root, name).error, EINVAL) << name;
        EXPECT_EQ(guest.send(FUSE_UNLINK, guest.root, text(name)).error, EINVAL) << name;
        EXPECT_EQ(guest.rename(guest.root, "f", guest.root, name), EINVAL) << name;
        EXPECT_EQ(guest.rename(guest.root, name, guest.root, "f"), EINVAL) << name;
    }
}

TEST_F(HostileGuest, LengthsAreChecked) {
    Guest guest(tree);
    const File file = guest.create(guest.root, "f");
    EXPECT_EQ(guest.send(FUSE_LOOKUP, guest.root, "unterminated").error, EINVAL);
    EXPECT_EQ(guest.send(FUSE_SETATTR, file.node, "short").error, EINVAL);
    EXPECT_EQ(guest.send(FUSE_WRITE, file.node, bytes(fuse_write_in{file.handle, 0, 99}) + "few").error,
              EINVAL);
    EXPECT_EQ(guest.send(FUSE_SETXATTR, file.node, bytes(fuse_setxattr_in{99}) + text("user.a")).error,
              EINVAL);
    EXPECT_EQ(guest.read(file, 0, UINT32_MAX).error, EINVAL);
    EXPECT_EQ(guest.read(file, UINT64_MAX).error, EINVAL);

    const std::string lookup = message(FUSE_LOOKUP, guest.root, text("f"));
    EXPECT_EQ(guest.send_raw(lookup.substr(0, lookup.size() - 1)).error, EINVAL);
    EXPECT_EQ(guest.send_raw(lookup, 20).error, EINVAL);
    EXPECT_EQ(guest.send_raw(lookup, 8).error, Reply::none);
    EXPECT_EQ(guest.send_raw(lookup.substr(0, 10)).error, Reply::none);
    EXPECT_EQ(guest.send(FUSE_BATCH_FORGET, 0, bytes(fuse_batch_forget_in{UINT32_MAX})).error, Reply::none);
}

TEST_F(HostileGuest, ForgedIdsAndHandlesAreErrors) {
    Guest guest(tree);
    for (const std::uint64_t forged : {0UL, 999UL, UINT64_MAX}) {
        EXPECT_EQ(guest.get_attributes(forged).error, ESTALE);
        EXPECT_EQ(guest.read({guest.root, forged}).error, EBADF);
    }
    const File reader = guest.open(guest.create(guest.root, "f").node, O_RDONLY);
    EXPECT_EQ(guest.write(reader, "x"), EBADF);
    guest.send(FUSE_FORGET, FUSE_ROOT_ID, bytes(fuse_forget_in{UINT64_MAX}));
    guest.send(FUSE_FORGET, reader.node, bytes(fuse_forget_in{UINT64_MAX}));
    EXPECT_EQ(guest.read(reader).error, 0);
    EXPECT_EQ(guest.make_folder(FUSE_ROOT_ID, "d").error, EROFS);
    EXPECT_EQ(guest.send(FUSE_RMDIR, FUSE_ROOT_ID, text("tree")).error, EROFS);
}

TEST_F(HostileGuest, SymlinksAreNeverFollowed) {
    plant_symlink("file", sentinel);
    plant_symlink("folder", outside);
    Guest guest(tree);
    const std::uint64_t file = guest.walk("file"), folder = guest.walk("folder");
    EXPECT_EQ(guest.send(FUSE_READLINK, file).body, sentinel);
    EXPECT_EQ(guest.try_open(file, O_RDWR | O_TRUNC).error, EPERM);
    EXPECT_EQ(guest.try_create(guest.root, "file").error, ESTALE);
    EXPECT_EQ(guest.change(file, {.valid = FATTR_SIZE}), EINVAL);
    EXPECT_EQ(guest.change(file, {.valid = FATTR_MODE, .mode = 0777}), EOPNOTSUPP);
    EXPECT_EQ(guest.change(file, {.valid = FATTR_MTIME | FATTR_ATIME, .mtime = 5}), 0);
    EXPECT_EQ(host_status(in_tree("file")).st_mtime, 5);
    EXPECT_EQ(guest.set_xattr(file, "user.a", "1"), EPERM);
    EXPECT_TRUE(S_ISLNK(guest.link(file, guest.root, "again").as<fuse_entry_out>().attr.mode));
    EXPECT_EQ(guest.lookup(folder, "sentinel").error, ENOTDIR);
    EXPECT_EQ(guest.try_create(folder, "new").error, ENOTDIR);
    EXPECT_EQ(guest.send(FUSE_OPENDIR, folder).error, ENOTDIR);
}

TEST_F(HostileGuest, AFolderSwappedForASymlinkLeadsNowhere) {
    Guest guest(tree);
    const std::uint64_t folder = guest.make_folder(guest.root, "d").node();
    ASSERT_EQ(::rmdir(in_tree("d").c_str()), 0);
    plant_symlink("d", outside);
    EXPECT_EQ(guest.lookup(folder, "sentinel").error, ESTALE);
    EXPECT_EQ(guest.try_create(folder, "new").error, ESTALE);
}

TEST_F(HostileGuest, SpecialFilesAreNeverOpened) {
    Guest guest(tree);
    for (const mode_t type : {S_IFIFO, S_IFSOCK}) {
        const std::uint64_t node = guest.make_node(guest.root, std::to_string(type), type | 0666).node();
        EXPECT_EQ(guest.try_open(node, O_RDONLY).error, EPERM);
        EXPECT_EQ(guest.change(node, {.valid = FATTR_SIZE}), EINVAL);
        EXPECT_EQ(guest.send(FUSE_SYNCFS, node).error, ENOTDIR);
    }
}

TEST_F(HostileGuest, OpenFilesAndLocksAreBounded) {
    plant("f", 0644);
    Guest guest(tree);
    const std::size_t before = count_open_descriptors();
    const File file = guest.open(guest.walk("f"));
    const auto lock = [&](const File& which, std::uint64_t byte) {
        return guest
            .send(FUSE_SETLK, which.node, bytes(fuse_lk_in{which.handle, byte % 64, {byte, byte, F_RDLCK}}))
            .error;
    };
    std::uint64_t ranges = 0;
    while (ranges < 20'000 && lock(file, ranges) == 0) ++ranges;
    EXPECT_EQ(lock(file, ranges), ENOLCK);
    const File other = guest.create(guest.root, "other");
    for (int count = 0; count < 100; ++count) guest.try_open(file.node, O_RDWR);
    EXPECT_EQ(lock(other, 0), ENOLCK);
    EXPECT_EQ(guest.try_open(file.node, O_RDONLY).error, ENFILE);
    EXPECT_LT(count_open_descriptors(), before + 64);
    EXPECT_EQ(guest.make_folder(guest.make_folder(guest.root, "still").node(), "works").error, 0);
}

TEST_F(HostileGuest, NodesThatAreNeverForgottenAreShed) {
    Guest guest(tree, {.nodes = 50});
    const std::uint64_t mount_point = guest.make_node(guest.root, "masked", S_IFREG).node();
    for (const char* name : {"a", "b", "c", "e", "f"}) guest.make_node(guest.root, name, S_IFREG);
    const std::uint64_t folder = guest.make_folder(guest.root, "d").node();
    const std::uint64_t socket = guest.make_node(guest.root, "socket", S_IFSOCK).node();
    const std::uint64_t first = guest.make_node(guest.root, "first", S_IFREG).node();
    const File open = guest.create(guest.root, "open");
    for (int index = 0; index < 200; ++index) {
        ASSERT_EQ(guest.make_node(guest.root, std::to_string(index), S_IFREG).error, 0);
    }
    EXPECT_EQ(guest.get_attributes(first).error, ESTALE);
    EXPECT_EQ(guest.get_attributes(guest.walk("first")).error, 0);
    for (const std::uint64_t kept : {mount_point, folder, socket, open.node}) {
        EXPECT_EQ(guest.get_attributes(kept).error, 0);
    }

    for (int index = 0; index < 200; ++index) guest.make_folder(guest.root, format("d{}", index)).node();
    EXPECT_EQ(guest.get_attributes(folder).error, ESTALE);
}

// Small numbers and short names, so that many of the messages get past the decoder.
TEST_F(HostileGuest, NoiseStaysInsideTheExport) {
    plant_symlink("a", sentinel);
    plant_symlink("b", outside);
    Guest guest(tree, {.authority = {{::geteuid()}, {::getegid()}, 0}});
    std::mt19937 random(1);
    int served = 0;
    for (int round = 0; round < 20'000; ++round) {
        const auto opcode = static_cast<std::uint32_t>(random() % 54);
        if (opcode == FUSE_DESTROY || opcode == FUSE_SYNCFS || opcode == FUSE_FSYNC ||
            opcode == FUSE_FSYNCDIR)
            continue;
        std::string body;
        const std::size_t words = std::array{0, 1, 2, 5, 11}[random() % 5];
        while (body.size() < words * 8) body += bytes(std::uint64_t{random() % 24});
        for (int name = 0; name < 2; ++name) body += text(std::string(1, "abcde./"[random() % 7]));
        const std::uint64_t node =
            random() % 2 == 0 ? guest.lookup(FUSE_ROOT_ID, "tree").node() : random() % 40;
        served += guest.send(opcode, node, body).error == 0 ? 1 : 0;
    }
    EXPECT_GT(served, 500);
}

TEST_F(HostileGuest, AForgedRootGainsNoOwnership) {
    SKIP_UNLESS_ROOT();
    plant("roots", 0755);
    plant("own", 0755, 1000, 0);
    Guest guest(tree, plain_user);
    const std::uint64_t roots = guest.walk("roots"), own = guest.walk("own");
    EXPECT_EQ(guest.contents(roots), "contents");
    EXPECT_EQ(guest.try_create(guest.root, "f", 04755).error, EPERM);
    EXPECT_EQ(guest.make_folder(guest.root, "d").error, EPERM);
    EXPECT_EQ(guest.send(FUSE_SYMLINK, guest.root, text("l") + text("t")).error, EPERM);
    EXPECT_EQ(guest.change(roots, {.valid = FATTR_MODE, .mode = 04755}), EPERM);
    EXPECT_EQ(guest.change(roots, {.valid = FATTR_UID, .uid = 1000}), EPERM);
    EXPECT_EQ(guest.change(own, {.valid = FATTR_UID, .uid = 0}), EPERM);
    EXPECT_EQ(guest.change(own, {.valid = FATTR_GID, .gid = 7}), EPERM);
    EXPECT_EQ(guest.change(own, {.valid = FATTR_MODE, .mode = 06755}), 0);
    EXPECT_EQ(mode_of("own"), 04755);
    EXPECT_EQ(guest.change(own, {.valid = FATTR_GID, .gid = 1000}), 0);

    guest.files.grant("tree", {{0}, {0}, 0});
    guest.create(guest.root, "f", 04755);
    EXPECT_EQ(mode_of("f"), 04755);
}

TEST_F(HostileGuest, AGrantForOneMountHoldsNowhereElse) {
    SKIP_UNLESS_ROOT();
    with_own_mounts([&] {
        for (const char* name : {"shared", "other"}) {
            make_folders(in_tree(name), 0755);
            check(::mount(name, in_tree(name).c_str(), "tmpfs", 0, nullptr), "mount", name);
        }
        make_folders(in_tree("shared/below"), 0777);
        Guest guest(tree, plain_user);
        const std::uint64_t below = guest.walk("shared/below");
        const struct stat shared = host_status(in_tree("shared"));
        guest.files.grant("tree", shared.st_dev, shared.st_ino, {{0}, {0}, 0});
        EXPECT_EQ(guest.try_create(below, "f", 04755).error, 0);
        EXPECT_EQ(guest.try_create(guest.root, "f", 04755).error, EPERM);
        EXPECT_EQ(guest.try_create(guest.walk("other"), "f", 04755).error, EPERM);
        guest.uid = guest.gid = 1000;
        EXPECT_EQ(guest.try_create(below, "own", 0644).error, 0);
    });
}

TEST_F(HostileGuest, AFoldersGroupIsNoWayToASetgidProgram) {
    SKIP_UNLESS_ROOT();
    ASSERT_EQ(::chmod(tree.c_str(), 02777), 0);
    Guest guest(tree, plain_user);
    guest.uid = guest.gid = 1000;
    guest.create(guest.root, "f", 02755);
    EXPECT_EQ(host_status(in_tree("f")).st_gid, 0);
    EXPECT_EQ(mode_of("f"), 0755);
}

TEST_F(HostileGuest, DevicesAndPrivilegedAttributesTakeTheirCapabilities) {
    SKIP_UNLESS_ROOT();
    Guest guest(tree, plain_user);
    guest.uid = guest.gid = 1000;
    const std::uint64_t file = guest.create(guest.root, "f").node;
    const auto null = static_cast<std::uint32_t>(makedev(1, 3));
    ASSERT_EQ(::setxattr(in_tree("f").c_str(), "trusted.hidden", "1", 1, 0), 0);
    EXPECT_EQ(guest.get_xattr(file, "trusted.hidden").error, ENODATA);
    EXPECT_EQ(guest.send(FUSE_REMOVEXATTR, file, text("trusted.hidden")).error, EPERM);
    EXPECT_EQ(guest.set_xattr(file, "trusted.overlay.opaque", "y"), EPERM);
    EXPECT_EQ(guest.set_xattr(file, "security.selinux", "x"), EPERM);
    EXPECT_EQ(guest.set_xattr(file, "security.capability", net_raw), EPERM);
    EXPECT_EQ(guest.make_node(guest.root, "null", S_IFCHR | 0666, null).error, EPERM);
    EXPECT_EQ(guest.make_node(guest.root, "whiteout", S_IFCHR, 0).error, 0);

    guest.files.grant("tree", {.capabilities = 1 << CAP_MKNOD | 1U << CAP_SETFCAP});
    EXPECT_EQ(guest.set_xattr(file, "security.capability", net_raw), 0);
    EXPECT_EQ(guest.try_open(guest.make_node(guest.root, "null", S_IFCHR | 0666, null).node(), O_RDWR).error,
              EPERM);
}

TEST_F(HostileGuest, TrustedAttributesAreTheGuestsOwnAndNeverTheHosts) {
    SKIP_UNLESS_ROOT();
    Guest guest(tree);
    const std::uint64_t file = guest.create(guest.root, "f").node;
    ASSERT_EQ(::setxattr(in_tree("f").c_str(), "trusted.hosts", "1", 1, 0), 0);
    EXPECT_EQ(guest.get_xattr(file, "trusted.hosts").error, ENODATA);
    EXPECT_EQ(guest.set_xattr(file, "trusted.own", "y"), 0);
    EXPECT_EQ(guest.get_xattr(file, "trusted.own").body, "y");
    EXPECT_LT(::getxattr(in_tree("f").c_str(), "trusted.own", nullptr, 0), 0);
    EXPECT_EQ(guest.send(FUSE_LISTXATTR, file, bytes(fuse_getxattr_in{100})).body, text("trusted.own"));

    const std::string stored = "user.runcell.trusted.own";
    EXPECT_EQ(::getxattr(in_tree("f").c_str(), stored.c_str(), nullptr, 0), 1);
    EXPECT_EQ(guest.get_xattr(file, stored).error, ENODATA);
    EXPECT_EQ(guest.set_xattr(file, stored, "n"), EPERM);
    EXPECT_EQ(guest.send(FUSE_REMOVEXATTR, file, text(stored)).error, EPERM);
    EXPECT_EQ(guest.send(FUSE_REMOVEXATTR, file, text("trusted.own")).error, 0);
}

TEST_F(HostileGuest, ChangingAPrivilegedProgramTakesItsPrivileges) {
    SKIP_UNLESS_ROOT();
    Guest guest(tree, plain_user);
    const std::function<int(const File&)> changes[] = {
        [&](const File& file) { return guest.write(file, "x", {.write_flags = FUSE_WRITE_CACHE}); },
        [&](const File& file) { return guest.change(file.node, {.valid = FATTR_SIZE, .size = 1}); },
        [&](const File& file) { return guest.try_open(file.node, O_WRONLY | O_TRUNC).error; },
        [&](const File& file) {
            return guest.send(FUSE_FALLOCATE, file.node, bytes(fuse_fallocate_in{file.handle, 0, 99})).error;
        },
        [&](const File& file) {
            const fuse_copy_file_range_in range{file.handle, 0, file.node, file.handle, 4, 2};
            return guest.send(FUSE_COPY_FILE_RANGE, file.node, bytes(range)).error;
        },
    };
    for (const auto& change : changes) {
        SCOPED_TRACE(&change - changes);
        plant("program", 06777);
        ASSERT_EQ(
            ::setxattr(in_tree("program").c_str(), "security.capability", net_raw.data(), net_raw.size(), 0),
            0);
        const File file = guest.open(guest.walk("program"));
        EXPECT_EQ(guest.link(file.node, guest.root, "kept").error, EPERM);
        EXPECT_EQ(change(file), 0);
        EXPECT_EQ(mode_of("program"), 0777);
        EXPECT_EQ(guest.get_xattr(file.node, "security.capability").error, ENODATA);
    }
}

TEST_F(HostileGuest, AReadOnlyBindHoldsInsideAWritableTree) {
    SKIP_UNLESS_ROOT();
    with_own_mounts([&] {
        make_folders(in_tree("open"), 0755);
        make_folders(in_tree("closed"), 0755);
        plant("open/f", 0666);
        bind_read_only(in_tree("closed"), in_tree("open"));
        Guest guest(tree);
        const std::uint64_t writable = guest.walk("open/f");
        const std::uint64_t folder = guest.walk("closed"), file = guest.walk("closed/f");
        EXPECT_NE(file, writable);
        EXPECT_EQ(guest.contents(file), "contents");
        EXPECT_EQ(guest.try_open(file, O_WRONLY).error, EROFS);
        EXPECT_EQ(guest.try_open(file, O_RDONLY | O_TRUNC).error, EROFS);
        EXPECT_EQ(guest.change(file, {.valid = FATTR_MODE}), EROFS);
        EXPECT_EQ(guest.set_xattr(file, "user.a", "1"), EROFS);
        EXPECT_EQ(guest.try_create(folder, "new").error, EROFS);
        EXPECT_EQ(guest.link(file, guest.root, "out").error, EXDEV);
        EXPECT_EQ(guest.rename(folder, "f", guest.root, "out"), EXDEV);
        EXPECT_EQ(guest.rename(guest.root, "closed", guest.root, "aside"), EBUSY);
    });
}

TEST_F(HostileGuest, TheKernelsFileSystemsAreEmptyAndAMaskStaysShut) {
    SKIP_UNLESS_ROOT();
    with_own_mounts([&] {
        make_folders(in_tree("proc"), 0755);
        make_folders(in_tree("dev"), 0755);
        plant("version", 0644);
        plant("masked", 0644);
        mount_at(in_tree("proc"), "proc", "proc");
        mount_at(in_tree("version"), in_tree("proc/version"), nullptr, MS_BIND);
        mount_at(in_tree("dev"), "tmpfs", "tmpfs");
        check(::mknod(in_tree("dev/null").c_str(), S_IFCHR | 0666, makedev(1, 3)), "make a device");
        mount_at(in_tree("masked"), in_tree("dev/null"), nullptr, MS_BIND);

        Guest guest(tree);
        EXPECT_THAT(guest.list(guest.root, true), ElementsAre("dev", "masked", "proc", "version"));
        EXPECT_THAT(guest.list(guest.walk("proc")), ElementsAre());
        EXPECT_EQ(guest.walk("proc/self"), 0);
        EXPECT_EQ(guest.change(guest.walk("proc"), {.valid = FATTR_MODE, .mode = 0555}), EROFS);
        EXPECT_EQ(guest.contents(guest.walk("version")), "");
        EXPECT_EQ(guest.try_open(guest.walk("version"), O_WRONLY).error, EROFS);
        EXPECT_EQ(guest.try_open(guest.walk("masked"), O_RDONLY).error, EPERM);
        EXPECT_EQ(guest.change(guest.walk("masked"), {.valid = FATTR_MODE}), EROFS);
        EXPECT_THAT([&] { guest.files.add_export("proc", open_folder(in_tree("proc")), {}); },
                    FailsWith("the kernel's own"));
    });
}

using Mounts = HostileGuest;

TEST_F(Mounts, NothingInABindIsCachedAndAFullDiskIsReported) {
    SKIP_UNLESS_ROOT();
    with_own_mounts([&] {
        make_folders(in_tree("volume"), 0755);
        plant("hosts", 0644);
        mount_at(in_tree("volume"), "tmpfs", "tmpfs", 0, "size=4k");
        plant("volume/f", 0644);
        mount_at(in_tree("hosts"), in_tree("volume/f"), nullptr, MS_BIND);

        Guest guest(tree);
        const std::uint64_t volume = guest.walk("volume");
        EXPECT_TRUE(guest.attributes(volume).flags & FUSE_ATTR_SUBMOUNT);
        for (const char* name : {"f", "missing"}) {
            const auto entry = guest.lookup(volume, name).as<fuse_entry_out>();
            EXPECT_EQ(entry.entry_valid + entry.entry_valid_nsec + entry.attr_valid + entry.attr_valid_nsec,
                      0);
        }
        const File hosts = guest.open(guest.walk("hosts"));
        EXPECT_EQ(hosts.open_flags, FOPEN_DIRECT_IO | FOPEN_NOFLUSH);
        EXPECT_FALSE(guest.attributes(hosts.node).flags & FUSE_ATTR_SUBMOUNT);
        EXPECT_NE(guest.identity(hosts.node).first, guest.identity(guest.root).first);
        EXPECT_EQ(guest.write(hosts, "more", {.offset = 1 << 20}), ENOSPC);
        EXPECT_EQ(guest.send(FUSE_SYNCFS, guest.root).error, 0);
    });
}

TEST_F(Mounts, OverlayLayersKeepTheirFilesApart) {
    SKIP_UNLESS_ROOT();
    with_own_mounts([&] {
        for (const char* layer : {"one", "two", "top"}) {
            make_folders(scratch / layer, 0755);
            mount_at(scratch / layer, "tmpfs", "tmpfs");
            scratch.write(format("{0}/{0}", layer), layer);
        }
        ASSERT_EQ(host_status(scratch / "one/one").st_ino, host_status(scratch / "two/two").st_ino);
        ASSERT_EQ(::link((scratch / "one/one").c_str(), (scratch / "one/twin").c_str()), 0);
        make_folders(scratch / "top/upper", 0755);
        make_folders(scratch / "top/work", 0755);
        mount_at(
            tree, "overlay", "overlay", 0,
            format("xino=off,index=off,lowerdir={0}/one:{0}/two,upperdir={0}/top/upper,workdir={0}/top/work",
                   scratch.path()));

        Guest guest(tree);
        const std::uint64_t one = guest.walk("one"), two = guest.walk("two");
        EXPECT_NE(guest.identity(one), guest.identity(two));
        EXPECT_EQ(guest.write(guest.open(guest.walk("twin")), "new"), 0);
        EXPECT_EQ(read_file(in_tree("twin")), "new");
        EXPECT_EQ(read_file(in_tree("one")), "one");

        const File copied_up = guest.open(two);
        guest.release(copied_up);
        EXPECT_EQ(guest.walk("two"), two);
    });
}

}  // namespace
}  // namespace runcell::test
