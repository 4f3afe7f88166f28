// A guest's files, saved from one server and restored into another.
#include <unistd.h>

#include <filesystem>
#include <random>
#include <set>

#include "fs/passthrough/mount.h"
#include "test/fs/guest.h"

namespace runcell::test {
namespace {

class SavedFiles : public testing::Test {
protected:
    void save() {
        saved = first->server.save([&](const Fd& file) { carried.push_back(read_to_end(file.get())); });
        first.reset();
        std::filesystem::copy(tree.path(), copy.path(), std::filesystem::copy_options::recursive);
        for (const auto& entry : std::filesystem::recursive_directory_iterator(tree.path()))
            last_write_time(copy.path() / entry.path().lexically_relative(tree.path()),
                            entry.last_write_time());
    }

    Guest& restore() {
        second.reset();
        second.emplace(copy.path());
        second->files.reset();
        auto next = carried.begin();
        second->server.restore(saved, [&](const Fd& file) { write_all(file.get(), *next++); });
        return *second;
    }

    static int lock(Guest& guest, const File& file, std::uint64_t owner, fuse_file_lock range) {
        return guest.send(FUSE_SETLK, file.node, bytes(fuse_lk_in{file.handle, owner, range})).error;
    }

    Scratch tree, copy;
    std::optional<Guest> first{tree.path()}, second;
    std::string saved;
    std::vector<std::string> carried;
};

TEST_F(SavedFiles, NodesAndHandlesKeepTheirNumbersInACopyOfTheTree) {
    const std::uint64_t folder = first->make_folder(first->root, "folder").node();
    const File file = first->create(folder, "file");
    first->write(file, "old");
    const auto identity = first->identity(file.node);
    save();

    Guest& guest = restore();
    EXPECT_EQ(guest.lookup(folder, "file").node(), file.node);
    EXPECT_EQ(guest.identity(file.node), identity);
    guest.write(file, "new");
    EXPECT_EQ(read_file(copy / "folder/file") + read_file(tree / "folder/file"), "newold");
    const File other = guest.create(folder, "other");
    EXPECT_GT(other.node, file.node);
    EXPECT_GT(other.handle, file.handle);
}

TEST_F(SavedFiles, AFileThatLostItsNameAndFolderIsCarried) {
    const std::uint64_t folder = first->make_folder(first->root, "folder").node();
    const File file = first->create(folder, "file");
    first->write(file, "kept");
    std::filesystem::remove_all(tree / "folder");
    save();

    Guest& guest = restore();
    EXPECT_EQ(guest.read(file).body, "kept");
    EXPECT_THAT(list_folder(copy.open()), testing::IsEmpty());
    EXPECT_EQ(guest.get_attributes(folder).error, ESTALE);
}

TEST_F(SavedFiles, OnlyAnOpenFileMustBeAsItWas) {
    for (const char* name : {"open", "known"}) tree.write(name, "text");
    const std::uint64_t known = first->walk("known");
    first->open(first->walk("open"), O_RDONLY);
    save();

    ::unlink((copy / "known").c_str());
    EXPECT_EQ(restore().get_attributes(known).error, ESTALE);
    const timespec as_from_an_archive[] = {{}, {host_status(copy / "open").st_mtime, 0}},
                   other[] = {{}, {5, 0}};
    ::utimensat(AT_FDCWD, (copy / "open").c_str(), as_from_an_archive, 0);
    EXPECT_NO_THROW(restore());
    copy.write("open", "next");
    ::utimensat(AT_FDCWD, (copy / "open").c_str(), as_from_an_archive, 0);
    EXPECT_THAT([&] { restore(); }, FailsWith("the open file /open: it has changed: it has other contents"));
    ::utimensat(AT_FDCWD, (copy / "open").c_str(), other, 0);
    EXPECT_THAT([&] { restore(); }, FailsWith("the open file /open: it has changed"));
}

TEST_F(SavedFiles, EachByteIsLockedAsItWas) {
    constexpr std::uint64_t size = 40;
    const File file = first->create(first->root, "file");
    std::mt19937 random(1);
    std::vector<std::uint32_t> expected(size, F_UNLCK);
    for (int step = 0; step < 200; ++step) {
        const std::uint64_t start = random() % size, end = std::min(start + random() % 6, size - 1);
        const std::uint32_t type = std::array{F_RDLCK, F_WRLCK, F_UNLCK}[random() % 3];
        ASSERT_EQ(lock(*first, file, 7, {start, end, type}), 0);
        std::fill_n(&expected[start], end - start + 1, type);
    }
    save();

    restore();
    const Fd host = open_file(copy / "file", O_RDWR);
    for (std::uint64_t byte = 0; byte < size; ++byte) {
        struct flock found = {.l_type = F_WRLCK, .l_start = static_cast<off_t>(byte), .l_len = 1};
        ::fcntl(host.get(), F_OFD_GETLK, &found);
        EXPECT_EQ(found.l_type, expected[byte]) << byte;
    }
}

TEST_F(SavedFiles, AFileThatWasMappedAndLockedIsTheGuestsAloneAgain) {
    const File file = first->create(first->root, "file");
    ASSERT_EQ(lock(*first, file, 7, {0, 0, F_RDLCK}), 0);
    ASSERT_EQ(first->send(fs::abi::map_opcode, file.node, bytes(file.handle)).error, 0);
    save();

    restore();
    const Fd host = open_file(copy / "file", O_RDWR);
    struct flock shared = {.l_type = F_RDLCK, .l_len = 1};
    EXPECT_EQ(::fcntl(host.get(), F_OFD_SETLK, &shared), -1);
    second.reset();
    EXPECT_EQ(::fcntl(host.get(), F_OFD_SETLK, &shared), 0);
    EXPECT_THAT([&] { restore(); }, FailsWith("another process has locked it"));
}

TEST_F(SavedFiles, AGuestThatHeedsNoDeviceNumbersIsGivenNone) {
    const fuse_init_in offer{FUSE_KERNEL_VERSION, 41, 1 << 17, UINT32_MAX, UINT32_MAX >> 1};
    ASSERT_EQ(first->send(FUSE_INIT, 0, bytes(offer)).error, 0);
    const File file = first->create(first->lookup(FUSE_ROOT_ID, "tree").node(), "file");
    const auto identity = first->identity(file.node);
    EXPECT_EQ(identity.first, 0);
    save();
    EXPECT_EQ(restore().identity(file.node), identity);
}

TEST(InodeNumbers, StayDistinctWhenSomeAreRenumbered) {
    fs::InodeNumbers numbers;
    std::mt19937 random(1);
    for (int step = 0; step < 100; ++step) {
        const std::uint64_t inode = random() % 20, wanted = random() % 20;
        numbers.renumber(1, inode, wanted);
        ASSERT_EQ(numbers.translate(1, inode), wanted);
        std::set<std::uint64_t> shown;
        for (std::uint64_t each = 0; each < 20; ++each) shown.insert(numbers.translate(1, each));
        ASSERT_EQ(shown.size(), 20);
    }
}

TEST(InodeNumbers, OfSeveralDevicesFitIn32BitsAndStayDistinct) {
    fs::InodeNumbers numbers;
    std::set<std::uint64_t> shown;
    for (const dev_t device : {1, 2, 3}) {
        for (const std::uint64_t inode : {2, 3, 900'000'000}) {
            EXPECT_LE(numbers.translate(device, inode), device == 1 ? inode : UINT32_MAX);
            EXPECT_TRUE(shown.insert(numbers.translate(device, inode)).second);
        }
    }
    for (std::uint64_t inode = (1 << 24) + 2; inode < 1ULL << 33; inode += 1 << 24) {
        for (const dev_t device : {1, 2}) EXPECT_TRUE(shown.insert(numbers.translate(device, inode)).second);
    }
}

}  // namespace
}  // namespace runcell::test
