// What an honest kernel asks of the server.
#include <linux/falloc.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/file.h>
#include <unistd.h>

#include "test/fs/guest.h"

namespace runcell::test {
namespace {

using testing::ElementsAre;

class FileServer : public testing::Test {
protected:
    int lock(const File& file, std::uint64_t owner, std::uint32_t type, std::uint64_t first = 0,
             std::uint64_t last = INT64_MAX, std::uint32_t flags = 0) {
        return guest
            .send(FUSE_SETLKW, file.node, bytes(fuse_lk_in{file.handle, owner, {first, last, type}, flags}))
            .error;
    }

    bool host_can_lock(const std::string& name, off_t byte = 0) {
        const Fd file = open_file(tree / name, O_RDWR);
        struct flock wanted = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
        return ::fcntl(file.get(), F_SETLK, &wanted) == 0;
    }

    bool host_can_flock(const std::string& name) {
        return ::flock(open_file(tree / name, O_RDWR).get(), LOCK_EX | LOCK_NB) == 0;
    }

    void evict_every_descriptor() {
        for (int index = 0; index < 70; ++index) {
            const std::string name = format("filler{}", index);
            tree.write(name, "");
            guest.attributes(guest.walk(name));
        }
    }

    Scratch tree;
    Guest guest{tree.path()};
};

TEST_F(FileServer, AgreesToLargeWritesButNotToAWritebackCache) {
    const auto terms = guest.send(FUSE_INIT, 0, init_body()).as<fuse_init_out>();
    EXPECT_EQ(terms.max_pages, 256);
    EXPECT_FALSE(terms.flags & FUSE_WRITEBACK_CACHE);
    EXPECT_TRUE(std::uint64_t{terms.flags2} << 32 & fs::abi::direct_io_allow_mmap);
}

TEST_F(FileServer, AWriteIsOnTheHostWhenItReturns) {
    const File file = guest.create(guest.root, "f", 0666, 027);
    EXPECT_EQ(guest.write(file, "hello, world"), 0);
    EXPECT_EQ(read_file(tree / "f"), "hello, world");
    EXPECT_EQ(guest.read(file, 7).body, "world");
    EXPECT_EQ(host_status(tree / "f").st_mode, S_IFREG | 0640);
    EXPECT_EQ(guest.send(FUSE_FSYNC, file.node, bytes(fuse_fsync_in{file.handle})).error, 0);
    EXPECT_EQ(guest.send(FUSE_SYNCFS, guest.root, bytes(fuse_syncfs_in{})).error, 0);
}

TEST_F(FileServer, AnAppendFollowsTheHostsButAMappedPageDoesNot) {
    const File file = guest.create(guest.root, "log");
    write_all(open_file(tree / "log", O_WRONLY).get(), "host ");
    EXPECT_EQ(guest.write(file, "guest", {.flags = O_APPEND}), 0);
    EXPECT_EQ(guest.write(file, "H", {.write_flags = FUSE_WRITE_CACHE, .flags = O_APPEND}), 0);
    EXPECT_EQ(read_file(tree / "log"), "Host guest");
}

TEST_F(FileServer, TheRootCachesNamesForUnderASecondEvenMissingOnes) {
    const auto missing = guest.lookup(guest.root, "missing").as<fuse_entry_out>();
    EXPECT_EQ(missing.nodeid, 0);
    EXPECT_EQ(missing.entry_valid, 0);
    EXPECT_GT(missing.entry_valid_nsec, 0);
}

TEST_F(FileServer, CachedContentsGoAfterARewriteThatKeepsSizeAndTime) {
    tree.write("f", "old");
    const struct stat before = host_status(tree / "f");
    guest.open(guest.walk("f"), O_RDONLY);
    write_all(open_file(tree / "f", O_WRONLY).get(), "new");
    const timespec times[] = {before.st_atim, before.st_mtim};
    ASSERT_EQ(::utimensat(AT_FDCWD, (tree / "f").c_str(), times, 0), 0);
    EXPECT_FALSE(guest.open(guest.walk("f"), O_RDONLY).open_flags & FOPEN_KEEP_CACHE);
}

TEST_F(FileServer, AProgramThatHasNotChangedStaysCachedAndNeedsNoFlush) {
    guest.files.add_export("system", open_file("/etc", O_PATH), {});
    const std::uint64_t node = guest.lookup(guest.lookup(FUSE_ROOT_ID, "system").node(), "passwd").node();
    guest.open(node, O_RDONLY);
    EXPECT_EQ(guest.open(node, O_RDONLY).open_flags, FOPEN_KEEP_CACHE | FOPEN_NOFLUSH);
}

TEST_F(FileServer, AWriterBypassesTheCacheUnlessItWouldClearASetIdBit) {
    tree.write("f", "");
    EXPECT_TRUE(guest.open(guest.walk("f"), O_WRONLY).open_flags & FOPEN_DIRECT_IO);
    EXPECT_FALSE(guest.open(guest.walk("f"), O_RDWR).open_flags & FOPEN_DIRECT_IO);
    ASSERT_EQ(::chmod((tree / "f").c_str(), 04755), 0);
    EXPECT_FALSE(guest.open(guest.walk("f"), O_WRONLY).open_flags & FOPEN_DIRECT_IO);
}

TEST_F(FileServer, ReadersShareADescriptorButNotALock) {
    tree.write("library", "code");
    std::vector<File> readers(500);
    for (File& reader : readers) reader = guest.open(guest.walk("library"), O_RDONLY);
    EXPECT_EQ(lock(readers[0], 1, F_WRLCK, 0, INT64_MAX, FUSE_LK_FLOCK), 0);
    EXPECT_EQ(lock(readers[1], 2, F_WRLCK, 0, INT64_MAX, FUSE_LK_FLOCK), EAGAIN);
    guest.release(readers[0]);
    EXPECT_TRUE(host_can_flock("library"));
    EXPECT_EQ(guest.read(readers.back()).body, "code");
}

TEST_F(FileServer, ListsALongFolderAcrossReplies) {
    for (int index = 0; index < 300; ++index) tree.write(format("file-{}", index), "");
    EXPECT_EQ(guest.list(guest.root), list_folder(tree.open()));
    EXPECT_EQ(guest.list(guest.root, true), list_folder(tree.open()));
}

TEST_F(FileServer, ATemporaryFileCanBeGivenAName) {
    const Reply made = guest.send(FUSE_TMPFILE, guest.root, bytes(fuse_create_in{O_RDWR, 0600}) + text("/"));
    const File file{made.node(), made.as<fuse_open_out>(sizeof(fuse_entry_out)).fh};
    EXPECT_EQ(guest.write(file, "kept"), 0);
    EXPECT_THAT(guest.list(guest.root), ElementsAre());
    EXPECT_EQ(guest.link(file.node, guest.root, "named").node(), file.node);
    guest.release(file);
    EXPECT_EQ(guest.contents(file.node), "kept");
}

TEST_F(FileServer, PunchesFindsAndCopiesHoles) {
    const File file = guest.create(guest.root, "sparse");
    EXPECT_EQ(guest.write(file, "head"), 0);
    EXPECT_EQ(guest.write(file, "tail", {.offset = 1 << 22}), 0);
    const fuse_fallocate_in punch{file.handle, 0, 1 << 22, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE};
    EXPECT_EQ(guest.send(FUSE_FALLOCATE, file.node, bytes(punch)).error, 0);
    const Reply data = guest.send(FUSE_LSEEK, file.node, bytes(fuse_lseek_in{file.handle, 0, SEEK_DATA}));
    EXPECT_EQ(data.as<fuse_lseek_out>().offset, 1 << 22);

    const File copy = guest.create(guest.root, "copy");
    const fuse_copy_file_range_in range{file.handle, 1 << 22, copy.node, copy.handle, 0, 100};
    EXPECT_EQ(guest.send(FUSE_COPY_FILE_RANGE, file.node, bytes(range)).as<fuse_write_out>().size, 4);
    EXPECT_EQ(read_file(tree / "copy"), "tail");
}

TEST_F(FileServer, StatxTellsNothingOfTheHostsDevices) {
    const File file = guest.create(guest.root, "f");
    const auto status = guest.send(fs::abi::statx_opcode, file.node).as<fs::abi::StatxOut>().status;
    EXPECT_EQ(status.stx_ino, guest.attributes(file.node).ino);
    EXPECT_EQ(status.stx_dev_minor, 1);
    EXPECT_EQ(status.stx_dev_major + status.stx_mnt_id, 0);
}

TEST_F(FileServer, AFileInTwoExportsIsOneFile) {
    const File file = guest.create(guest.make_folder(guest.root, "d").node(), "f");
    guest.files.add_export("other", open_folder(tree / "d"), {});
    const std::uint64_t twin = guest.lookup(guest.lookup(FUSE_ROOT_ID, "other").node(), "f").node();
    EXPECT_EQ(guest.identity(twin), guest.identity(file.node));
    EXPECT_NE(guest.identity(twin).first, 0);
}

TEST_F(FileServer, ExtendedAttributesRoundTrip) {
    const std::uint64_t node = guest.create(guest.root, "f").node;
    const std::string value = std::string(999, 'v') + '\0';
    ASSERT_EQ(guest.set_xattr(node, "user.a", value), 0);
    EXPECT_EQ(guest.get_xattr(node, "user.a").body, value);
    EXPECT_EQ(guest.get_xattr(node, "user.a", 0).as<fuse_getxattr_out>().size, 1000);
    EXPECT_EQ(guest.get_xattr(node, "user.a", 999).error, ERANGE);
    EXPECT_THAT(guest.send(FUSE_LISTXATTR, node, bytes(fuse_getxattr_in{99})).body,
                testing::HasSubstr("user.a"));
    EXPECT_EQ(guest.send(FUSE_REMOVEXATTR, node, text("user.a")).error, 0);
    EXPECT_EQ(guest.get_xattr(node, "user.a").error, ENODATA);
}

TEST_F(FileServer, ADefaultAclTakesThePlaceOfTheUmask) {
    std::string acl = bytes(posix_acl_xattr_header{POSIX_ACL_XATTR_VERSION});
    for (const int tag : {ACL_USER_OBJ, ACL_GROUP_OBJ, ACL_OTHER}) {
        acl += bytes(posix_acl_xattr_entry{static_cast<__le16>(tag), 6, UINT32_MAX});
    }
    ASSERT_EQ(guest.set_xattr(guest.root, "system.posix_acl_default", acl), 0);
    guest.create(guest.root, "f", 0666, 077);
    EXPECT_EQ(host_status(tree / "f").st_mode & ALLPERMS, 0666);
}

TEST_F(FileServer, CreatesAsTheCallerWhereTheGuestAllowedIt) {
    SKIP_UNLESS_ROOT();
    const std::uint64_t closed = guest.make_folder(guest.root, "closed", 0700).node();
    guest.uid = 1000;
    guest.gid = 1001;
    guest.create(closed, "f");
    EXPECT_EQ(host_status(tree / "closed/f").st_uid, 1000);
    EXPECT_EQ(host_status(tree / "closed/f").st_gid, 1001);
    tree.write("afterwards", "");
    EXPECT_EQ(host_status(tree / "afterwards").st_uid, 0);
}

TEST_F(FileServer, ACreateThatLosesARaceMakesTheGuestLookAgain) {
    tree.write("f", "the host's");
    EXPECT_EQ(guest.try_create(guest.root, "f", 0644, 0, O_RDWR | O_TRUNC).error, ESTALE);
    EXPECT_EQ(guest.try_create(guest.root, "f", 0644, 0, O_RDWR | O_EXCL).error, EEXIST);
    EXPECT_EQ(read_file(tree / "f"), "the host's");
}

TEST_F(FileServer, ExportsComeAndGo) {
    const Scratch other;
    const std::size_t before = count_open_descriptors();
    guest.files.add_export("other", other.open(), all_powerful());
    EXPECT_THAT(guest.list(FUSE_ROOT_ID), ElementsAre("other", "tree"));
    EXPECT_THAT([&] { guest.files.add_export("other", other.open(), {}); }, FailsWith("the name is taken"));
    const File file =
        guest.create(guest.make_folder(guest.lookup(FUSE_ROOT_ID, "other").node(), "d").node(), "f");
    EXPECT_EQ(lock(file, 1, F_WRLCK), 0);

    guest.files.remove_export("other");
    EXPECT_EQ(count_open_descriptors(), before);
    EXPECT_EQ(guest.lookup(FUSE_ROOT_ID, "other").node(), 0);
    EXPECT_EQ(guest.read(file).error, EBADF);
    EXPECT_EQ(guest.get_attributes(file.node).error, ESTALE);
}

TEST_F(FileServer, CanBeMountedAgainAfterDestroy) {
    const File file = guest.create(guest.root, "f");
    EXPECT_EQ(lock(file, 1, F_WRLCK), 0);
    EXPECT_EQ(guest.send(FUSE_DESTROY, 0).error, 0);
    EXPECT_TRUE(host_can_lock("f"));
    EXPECT_EQ(guest.lookup(FUSE_ROOT_ID, "tree").error, EIO);
    EXPECT_EQ(guest.send(FUSE_INIT, 0, init_body()).error, 0);
    EXPECT_THAT(guest.list(guest.lookup(FUSE_ROOT_ID, "tree").node()), ElementsAre("f"));
}

TEST_F(FileServer, ServesManyMoreFilesThanItHasDescriptors) {
    const std::size_t before = count_open_descriptors();
    std::vector<std::uint64_t> nodes;
    std::uint64_t folder = guest.root;
    for (int index = 0; index < 1000; ++index) {
        if (index % 10 == 0) folder = guest.make_folder(folder, "d").node();  // Deeper than the budget, too.
        const File file = guest.create(folder, std::to_string(index));
        guest.write(file, std::to_string(index));
        guest.release(file);
        nodes.push_back(file.node);
    }
    for (int index = 999; index >= 0; --index) ASSERT_EQ(guest.contents(nodes[index]), std::to_string(index));
    EXPECT_LT(count_open_descriptors(), before + 64);
}

TEST_F(FileServer, FindsAnEvictedNodeAfterRenames) {
    const std::uint64_t folder = guest.make_folder(guest.root, "d").node();
    tree.write("d/a", "a");
    tree.write("b", "b");
    const std::uint64_t a = guest.walk("d/a"), b = guest.walk("b");
    EXPECT_EQ(guest.rename(folder, "a", guest.root, "b", RENAME_EXCHANGE), 0);
    EXPECT_EQ(guest.rename(guest.root, "d", guest.root, "e"), 0);
    evict_every_descriptor();
    EXPECT_EQ(guest.contents(a), "a");
    EXPECT_EQ(guest.contents(b), "b");
}

TEST_F(FileServer, AnEvictedNodeIsNotMistakenForItsReplacement) {
    tree.write("f", "old");
    const std::uint64_t node = guest.walk("f");
    tree.write("g", "new");
    ASSERT_EQ(::rename((tree / "g").c_str(), (tree / "f").c_str()), 0);
    evict_every_descriptor();
    EXPECT_EQ(guest.try_open(node, O_RDONLY).error, ESTALE);
}

TEST_F(FileServer, AFileThatIsReplacedRightAfterItsLookupStillOpens) {
    tree.write("f", "old");
    const std::uint64_t node = guest.walk("f");
    tree.write("g", "new");
    ASSERT_EQ(::rename((tree / "g").c_str(), (tree / "f").c_str()), 0);
    EXPECT_EQ(guest.contents(node), "old");
    EXPECT_EQ(guest.contents(guest.walk("f")), "new");
}

TEST_F(FileServer, AnOpenFileOutlivesItsName) {
    const File file = guest.create(guest.root, "f");
    guest.write(file, "data");
    EXPECT_EQ(guest.send(FUSE_UNLINK, guest.root, text("f")).error, 0);
    evict_every_descriptor();
    EXPECT_EQ(guest.attributes(file.node).nlink, 0);
    EXPECT_EQ(guest.change(file.node, {.valid = FATTR_SIZE, .size = 2}), 0);
    EXPECT_EQ(guest.contents(file.node), "da");
}

TEST_F(FileServer, AForgottenNodeHoldsNoDescriptor) {
    tree.write("f", "");
    const std::size_t before = count_open_descriptors();
    const std::uint64_t node = guest.walk("f");
    guest.attributes(guest.walk("f"));
    guest.send(FUSE_FORGET, node, bytes(fuse_forget_in{1}));
    EXPECT_EQ(count_open_descriptors(), before + 1);
    guest.send(FUSE_BATCH_FORGET, 0, bytes(fuse_batch_forget_in{1}) + bytes(fuse_forget_one{node, 1}));
    EXPECT_EQ(count_open_descriptors(), before);
}

TEST_F(FileServer, RangeLocksHoldAgainstTheHostAndOtherOwnersUntilAClose) {
    const File file = guest.create(guest.root, "f");
    EXPECT_EQ(lock(file, 1, F_WRLCK, 10, 19), 0);
    EXPECT_FALSE(host_can_lock("f", 19));
    EXPECT_TRUE(host_can_lock("f", 20));
    EXPECT_EQ(lock(file, 2, F_RDLCK), EAGAIN);
    const File again = guest.open(file.node);
    EXPECT_EQ(lock(again, 1, F_WRLCK, 10, 19), 0);

    const auto ask = [&](std::uint64_t owner) {
        const fuse_lk_in in{file.handle, owner, {0, INT64_MAX, F_WRLCK}};
        return guest.send(FUSE_GETLK, file.node, bytes(in)).as<fuse_lk_out>().lk;
    };
    EXPECT_EQ(ask(1).type, F_UNLCK);
    EXPECT_THAT(ask(2), testing::FieldsAre(10, 19, F_WRLCK, 0));

    guest.send(FUSE_FLUSH, file.node, bytes(fuse_flush_in{.fh = again.handle, .lock_owner = 1}));
    EXPECT_TRUE(host_can_lock("f", 19));
}

TEST_F(FileServer, AReadersLocksSurviveItsFirstWriteLock) {
    tree.write("f", "");
    const File reader = guest.open(guest.walk("f"), O_RDONLY);
    EXPECT_EQ(lock(reader, 1, F_RDLCK, 0, 9), 0);
    EXPECT_EQ(lock(reader, 1, F_UNLCK, 4, 5), 0);
    EXPECT_EQ(lock(reader, 1, F_WRLCK, 0, 0), EBADF);
    EXPECT_EQ(lock(guest.open(reader.node), 1, F_WRLCK, 0, 0), 0);
    EXPECT_FALSE(host_can_lock("f", 3));
    EXPECT_TRUE(host_can_lock("f", 4));
    EXPECT_FALSE(host_can_lock("f", 6));
}

TEST_F(FileServer, ALockOutlivesTheOpenFileOfAnEarlierOne) {
    const File earlier = guest.create(guest.root, "f");
    EXPECT_EQ(lock(earlier, 1, F_WRLCK, 0, 0), 0);
    EXPECT_EQ(lock(earlier, 1, F_UNLCK, 0, 0), 0);
    EXPECT_EQ(lock(guest.open(earlier.node), 1, F_WRLCK, 0, 0), 0);
    guest.release(earlier);
    EXPECT_FALSE(host_can_lock("f"));
}

TEST_F(FileServer, UnlockingAWholeFileFreesTheOwnersDescriptor) {
    const File file = guest.create(guest.root, "f");
    for (std::uint64_t owner = 0; owner < 200; ++owner) {
        ASSERT_EQ(lock(file, owner, F_WRLCK), 0);
        ASSERT_EQ(lock(file, owner, F_UNLCK), 0);
    }
}

TEST_F(FileServer, LocksEndWithTheirOpenFile) {
    const File file = guest.create(guest.root, "f");
    const File other = guest.open(file.node);
    EXPECT_EQ(lock(file, 1, F_WRLCK), 0);
    EXPECT_EQ(lock(file, 1, F_WRLCK, 0, INT64_MAX, FUSE_LK_FLOCK), 0);
    EXPECT_EQ(lock(other, 1, F_RDLCK, 0, INT64_MAX, FUSE_LK_FLOCK), EAGAIN);
    EXPECT_FALSE(host_can_flock("f"));
    guest.release(file);
    EXPECT_TRUE(host_can_flock("f"));
    EXPECT_TRUE(host_can_lock("f"));
}

}  // namespace
}  // namespace runcell::test
