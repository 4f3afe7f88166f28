// What a kernel asks of a stage.
#include <unistd.h>

#include <random>

#include "base/path.h"
#include "fs/stage/staged.h"
#include "test/fs/guest.h"

namespace runcell::test {
namespace {

class StagedFiles : public testing::Test {
protected:
    StagedFiles() {
        for (const char* name : {"upper", "work"}) make_folders(store / name, 0755);
        serve();
    }

    void serve(std::size_t nodes = fs::Staged::default_node_limit) {
        guest.reset();
        guest.emplace(lower.path());
        fs::StageFolders folders{lower.open(), open_folder(store / "upper"), open_folder(store / "work"),
                                 open_file(store / "journal", O_RDWR | O_CREAT, 0600)};
        guest->server.graft("stage", std::make_shared<fs::Staged>(std::move(folders), 16, nodes));
        guest->root = top = guest->lookup(FUSE_ROOT_ID, "stage").node();
    }

    void save_and_restore() {
        std::vector<std::string> carried;
        const std::string saved = guest->server.save(
            [&](const Fd& file) { carried.push_back(read_file(path_through_proc(file))); });
        serve();
        guest->files.reset();
        auto next = carried.begin();
        guest->server.restore(saved, [&](const Fd& file) { write_all(file.get(), *next++); });
    }

    int remove(std::uint64_t folder, const std::string& name) {
        return guest->send(FUSE_UNLINK, folder, text(name)).error;
    }

    Scratch lower, store;
    std::optional<Guest> guest;
    std::uint64_t top = 0;
};

TEST_F(StagedFiles, TheIdlestNodesAreShed) {
    serve(20);
    const std::uint64_t folder = guest->make_folder(top, "folder").node();
    const std::uint64_t idle = guest->make_node(top, "idle", S_IFREG | 0644).node();
    const std::uint64_t busy = guest->make_node(top, "busy", S_IFREG | 0644).node();
    const File open = guest->create(top, "open");
    for (int index = 0; index < 100; ++index) {
        ASSERT_EQ(guest->make_node(top, std::to_string(index), S_IFREG | 0644).error, 0);
        ASSERT_EQ(guest->get_attributes(busy).error, 0);
    }
    EXPECT_EQ(guest->get_attributes(idle).error, ESTALE);
    for (const std::uint64_t node : {folder, open.node, guest->walk("idle")})
        EXPECT_EQ(guest->get_attributes(node).error, 0);
}

TEST_F(StagedFiles, NodesFollowTheirNamesAndAreRestored) {
    lower.write("a", "a");
    const std::uint64_t folder = guest->make_folder(top, "folder").node(), a = guest->walk("a");
    const File b = guest->create(folder, "b"), gone = guest->create(folder, "gone");
    guest->write(b, "b");
    guest->write(gone, "gone");
    ASSERT_EQ(remove(folder, "gone"), 0);
    ASSERT_EQ(guest->rename(top, "a", folder, "b", RENAME_EXCHANGE), 0);
    ASSERT_EQ(guest->rename(top, "folder", top, "moved"), 0);
    guest->send(FUSE_FORGET, folder, bytes(fuse_forget_in{1}));

    save_and_restore();
    EXPECT_EQ(guest->contents(a) + guest->read(b).body + guest->read(gone).body, "abgone");
    EXPECT_EQ(guest->walk("moved"), folder);
    EXPECT_EQ(guest->walk("moved/b"), a);
    EXPECT_EQ(guest->walk("a"), b.node);
    EXPECT_GT(guest->create(top, "new").handle, gone.handle);
}

TEST_F(StagedFiles, AFolderHasALinkForEachFolderInIt) {
    for (const char* name : {"d/kept", "d/copied", "d/removed"}) make_folders(lower / name, 0755);
    if (host_status(lower / "d").st_nlink != 5) GTEST_SKIP() << "this file system does not count them";
    const timespec long_ago[] = {{}, {}};
    ASSERT_EQ(::utimensat(AT_FDCWD, (lower / "d").c_str(), long_ago, 0), 0);
    const std::uint64_t folder = guest->walk("d"), copied = guest->walk("d/copied");
    guest->create(copied, "file");
    EXPECT_EQ(guest->attributes(folder).nlink, 5);
    EXPECT_EQ(guest->make_folder(folder, "new").as<fuse_entry_out>().attr.nlink, 2);
    EXPECT_EQ(guest->attributes(folder).nlink, 6);
    ASSERT_EQ(guest->send(FUSE_RMDIR, folder, text("removed")).error, 0);
    ASSERT_EQ(guest->rename(folder, "kept", copied, "moved"), 0);
    save_and_restore();
    EXPECT_EQ(guest->attributes(folder).nlink, 4);
    EXPECT_EQ(guest->attributes(copied).nlink, 3);

    for (const char* name : {"d/new", "d/users"}) make_folders(lower / name, 0755);
    EXPECT_EQ(guest->attributes(folder).nlink, 5);
}

TEST_F(StagedFiles, TheNamesOfAHardLinkAreOneNodeEvenWhenRestored) {
    const File file = guest->create(top, "first");
    for (const char* name : {"second", "third"})
        EXPECT_EQ(guest->link(file.node, top, name).node(), file.node);
    ASSERT_EQ(remove(top, "first"), 0);
    ASSERT_EQ(guest->rename(top, "third", top, "moved"), 0);
    save_and_restore();
    guest->write(file, "data");
    EXPECT_EQ(read_file(store / "upper/moved"), "data");
    for (const char* name : {"moved", "second"}) EXPECT_EQ(guest->walk(name), file.node);

    guest->release(file);
    for (const char* name : {"moved", "second"}) ASSERT_EQ(remove(top, name), 0);
    EXPECT_NE(guest->create(top, "heir").node, file.node);
}

TEST_F(StagedFiles, RandomLinksAgreeWithAPlainFolderWhateverIsForgottenOrRestored) {
    const Scratch plain;
    for (const char* folder : {"x", "y"}) {
        make_folders(lower / folder, 0755);
        make_folders(plain / folder, 0755);
    }
    std::mt19937 random(1);
    const auto pick = [&] { return format("{}/{}", "xy"[random() % 2], random() % 7); };
    const auto error_of = [](int result) { return result < 0 ? errno : 0; };
    for (int step = 0; step < 3000; ++step) {
        const std::string one = pick(), two = pick(), host = plain / one, other = plain / two;
        const std::uint64_t from = guest->walk(parent_path(one)), to = guest->walk(parent_path(two));
        const unsigned kind = random() % 8;
        if (!exists(host)) {
            guest->make_node(from, file_name(one), S_IFREG | 0644).node();
            plain.write(one, "");
        } else if (kind < 2) {
            ASSERT_EQ(guest->link(guest->walk(one), to, file_name(two)).error,
                      error_of(::link(host.c_str(), other.c_str())));
        } else if (kind < 5) {
            ASSERT_EQ(guest->rename(from, file_name(one), to, file_name(two), kind - 2),
                      error_of(::renameat2(AT_FDCWD, host.c_str(), AT_FDCWD, other.c_str(), kind - 2)));
        } else if (kind < 7) {
            ASSERT_EQ(remove(from, file_name(one)), error_of(::unlink(host.c_str())));
        } else if (random() % 4 != 0) {
            guest->send(FUSE_FORGET, random() % 2 == 0 ? from : guest->walk(one),
                        bytes(fuse_forget_in{UINT64_MAX}));
        } else {
            save_and_restore();
        }
        if (!exists(host) || !exists(other)) continue;
        const std::uint64_t node = guest->walk(one);
        ASSERT_EQ(node == guest->walk(two), host_status(host).st_ino == host_status(other).st_ino) << step;
        ASSERT_EQ(guest->attributes(node).nlink, host_status(host).st_nlink) << step;
    }
}

}  // namespace
}  // namespace runcell::test
