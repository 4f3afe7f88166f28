// What the host sees of the guest's locks, with and without a mapping.
#include <sys/file.h>
#include <unistd.h>

#include <random>

#include "test/fs/guest.h"

namespace runcell::test {
namespace {

namespace abi = fs::abi;

class GuestLocks : public testing::Test {
protected:
    Reply lock(std::uint64_t owner, std::uint32_t type, std::uint64_t first, std::uint64_t last) {
        return guest.send(FUSE_SETLK, file.node, bytes(fuse_lk_in{file.handle, owner, {first, last, type}}));
    }
    Reply flock(const File& which, std::uint32_t type) {
        const fuse_lk_in in{which.handle, 0, {0, INT64_MAX, type}, FUSE_LK_FLOCK};
        return guest.send(FUSE_SETLK, which.node, bytes(in));
    }
    Reply map(const File& which) { return guest.send(abi::map_opcode, which.node, bytes(which.handle)); }
    void written_back() { guest.send(abi::written_back_opcode, file.node, bytes(file.handle)); }

    static std::uint32_t advice(const Reply& reply) { return reply.as<std::uint32_t>(); }

    static short seen_through(const Fd& through, off_t byte) {
        struct flock found = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
        check(::fcntl(through.get(), F_OFD_GETLK, &found), "test a lock");
        return found.l_type;
    }
    short seen(off_t byte) { return seen_through(host, byte); }
    static bool try_lock(const Fd& through, short type, off_t first, off_t last) {
        struct flock wanted = {.l_type = type, .l_start = first, .l_len = last - first + 1};
        return ::fcntl(through.get(), F_OFD_SETLK, &wanted) == 0;
    }
    bool host_can_flock(int operation) {
        return ::flock(open_file(tree / "f", O_RDONLY).get(), operation | LOCK_NB) == 0;
    }

    static constexpr std::uint32_t all_stale = abi::stale_file | abi::stale_everything;

    Scratch tree;
    Guest guest{tree.path()};
    const File file = guest.create(guest.root, "f");
    const Fd host = open_file(tree / "f", O_RDWR);
};

TEST_F(GuestLocks, SeveralOwnersGetWhatTheKernelWouldGiveThem) {
    constexpr off_t size = 24;
    tree.write("model", "");
    const auto open_model = [&] { return open_file(tree / "model", O_RDWR); };
    const Fd owners[] = {open_model(), open_model(), open_model()}, onlooker = open_model();
    std::mt19937 random(1);
    for (int step = 0; step < 1000; ++step) {
        const std::uint64_t owner = random() % 3, first = random() % size, last = first + random() % 8;
        const short type = std::array<short, 4>{F_RDLCK, F_WRLCK, F_UNLCK, F_UNLCK}[random() % 4];
        ASSERT_EQ(lock(owner, type, first, last).error == 0, try_lock(owners[owner], type, first, last));
        if (step % 10 == 0) {
            const File passing = guest.open(file.node);
            ASSERT_EQ(map(passing).error, 0);
            guest.release(passing);
        }
        for (off_t byte = 0; byte < size; ++byte) ASSERT_EQ(seen(byte), seen_through(onlooker, byte)) << step;
    }
}

TEST_F(GuestLocks, AMappedFileIsTheGuestsAloneUntilItHasUnlockedAndWrittenBack) {
    EXPECT_EQ(lock(1, F_RDLCK, 128, 128).error, 0);
    EXPECT_EQ(advice(map(file)), all_stale);
    EXPECT_EQ(seen(0), F_WRLCK);
    EXPECT_EQ(advice(lock(2, F_RDLCK, 128, 128)), 0);
    EXPECT_EQ(lock(2, F_WRLCK, 128, 128).error, EAGAIN);
    EXPECT_EQ(advice(lock(1, F_UNLCK, 0, INT64_MAX)), 0);
    EXPECT_EQ(advice(lock(2, F_UNLCK, 0, INT64_MAX)), abi::write_back);
    EXPECT_EQ(seen(128), F_WRLCK);
    written_back();
    EXPECT_EQ(seen(128), F_UNLCK);
    EXPECT_EQ(advice(lock(1, F_RDLCK, 0, 0)), all_stale);
}

TEST_F(GuestLocks, AGuestCannotBothMapAndLockAFileThatAnotherHasLocked) {
    ASSERT_TRUE(try_lock(host, F_RDLCK, 0, 0));
    EXPECT_TRUE(advice(lock(1, F_RDLCK, 0, 0)) & abi::stale_file);
    EXPECT_EQ(map(file).error, EAGAIN);
    EXPECT_EQ(seen(0), F_RDLCK);
    lock(1, F_UNLCK, 0, 0);
    EXPECT_EQ(map(file).error, 0);
    EXPECT_EQ(lock(1, F_RDLCK, 5, 5).error, EAGAIN);
    EXPECT_EQ(map(guest.open(file.node, O_RDONLY)).error, EBADF);
}

TEST_F(GuestLocks, FlockFollowsTheSameRule) {
    const File other = guest.open(file.node);
    ASSERT_EQ(::flock(host.get(), LOCK_SH), 0);
    EXPECT_EQ(flock(file, F_RDLCK).error, 0);
    EXPECT_EQ(map(file).error, EAGAIN);
    ASSERT_EQ(::flock(host.get(), LOCK_UN), 0);
    EXPECT_FALSE(host_can_flock(LOCK_EX));

    EXPECT_EQ(advice(map(file)), all_stale);
    EXPECT_EQ(advice(flock(other, F_RDLCK)), 0);
    EXPECT_EQ(advice(flock(file, F_UNLCK)), 0);
    EXPECT_EQ(advice(flock(other, F_UNLCK)), abi::write_back);
    EXPECT_FALSE(host_can_flock(LOCK_SH));
    written_back();
    EXPECT_TRUE(host_can_flock(LOCK_EX));

    EXPECT_EQ(flock(other, F_RDLCK).error, 0);
    guest.release(file);
    EXPECT_TRUE(host_can_flock(LOCK_SH));
    EXPECT_FALSE(host_can_flock(LOCK_EX));
}

TEST_F(GuestLocks, ALockKeepsTheCacheOfAFileThatHasNotChanged) {
    guest.files.add_export("system", open_file("/etc", O_PATH), {});
    const std::uint64_t node = guest.lookup(guest.lookup(FUSE_ROOT_ID, "system").node(), "passwd").node();
    EXPECT_EQ(advice(flock(guest.open(node, O_RDONLY), F_RDLCK)), abi::stale_folder);
    write_all(host.get(), "changed");
    EXPECT_EQ(advice(flock(file, F_RDLCK)), abi::stale_folder | abi::stale_file);
}

TEST_F(GuestLocks, AKernelThatLeavesNoRoomGetsNoAdvice) {
    const std::string request =
        message(FUSE_SETLK, file.node, bytes(fuse_lk_in{file.handle, 1, {0, 0, F_WRLCK}}));
    EXPECT_EQ(guest.send_raw(request, sizeof(fuse_out_header)).error, 0);
    EXPECT_EQ(seen(0), F_WRLCK);
}

}  // namespace
}  // namespace runcell::test
