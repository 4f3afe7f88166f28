#include <sys/mman.h>

#include "base/process.h"
#include "test/fs/guest.h"

namespace runcell::test {
namespace {

using fs::ChangeTable;

// A guest that has a table of changes, and a host on which another process makes them.
struct Caching : testing::Test {
    static constexpr std::size_t mark_limit = 8;

    void SetUp() override {
        SKIP_UNLESS_ROOT();
        scratch.write("file", "old");
        guest.files.changes()->open(mark_limit);
        guest.server.share_memory([this](std::uint64_t address, std::uint64_t size) {
            const std::span<std::byte> bytes = std::as_writable_bytes(std::span(ram));
            if (address > bytes.size() || size > bytes.size() - address) fs::refuse(EFAULT);
            return bytes.subspan(address, size);
        });
        ASSERT_EQ(mount(0, sizeof(std::uint64_t)), 0);
        guest.root = guest.lookup(FUSE_ROOT_ID, "tree").node();
        file = guest.walk("file");
    }

    int mount(std::uint32_t clock, std::uint32_t slots) {
        const fuse_init_in offer{FUSE_KERNEL_VERSION, 41, 0, UINT32_MAX, UINT32_MAX, {clock, 0, slots}};
        return guest.send(FUSE_INIT, 0, bytes(offer)).error;
    }

    // Whether what was cached before `change` is out of date after it.
    bool outdates(std::uint64_t node, ChangeTable::Part part, const std::function<void()>& change) {
        guest.files.changes()->publish();
        const std::uint64_t stamp = ++ram[0];
        change();
        guest.files.changes()->publish();
        return std::max(ram[1], ram[3 + (2 * node + part) % (ChangeTable::slot_count - 2)]) > stamp;
    }

    static std::function<void()> by_another(const std::function<void()>& change) {
        return [change] { EXPECT_EQ(spawn({}, Channel(), [&] { return change(), 0; }).reap(), 0); };
    }

    std::uint64_t lifetime(std::uint64_t node) {
        return guest.get_attributes(node).as<fuse_attr_out>().attr_valid;
    }

    Scratch scratch;
    std::vector<std::uint64_t> ram = std::vector<std::uint64_t>(ChangeTable::slot_count + 1);
    Guest guest{scratch.path(), {.descriptors = 4096}};
    std::uint64_t file = 0;
};

TEST_F(Caching, OnlyTheChangesOfOthersOutdateTheCache) {
    EXPECT_GT(lifetime(file), 1);
    EXPECT_FALSE(outdates(file, ChangeTable::contents, [&] { guest.write(guest.open(file), "own"); }));
    EXPECT_FALSE(
        outdates(guest.root, ChangeTable::names_and_attributes, [&] { guest.create(guest.root, "own"); }));
    EXPECT_TRUE(outdates(file, ChangeTable::contents, by_another([&] { scratch.write("file", "new"); })));
    EXPECT_TRUE(outdates(guest.root, ChangeTable::names_and_attributes,
                         by_another([&] { scratch.write("other", ""); })));
}

TEST_F(Caching, AReaderElsewhereCostsNoContents) {
    const File reader = guest.open(file, O_RDONLY);
    EXPECT_EQ(reader.open_flags & (FOPEN_DIRECT_IO | fs::abi::open_reusable), fs::abi::open_reusable);
    EXPECT_FALSE(outdates(file, ChangeTable::contents, by_another([&] { read_file(scratch / "file"); })));
    EXPECT_GT(lifetime(file), 1);
}

TEST_F(Caching, OpensElsewhereWakeTheServerOnlyOnceAndOnlyWhileTheGuestHasTheFileOpen) {
    const auto wakes = [&] {
        guest.files.changes()->publish();
        by_another([&] { read_file(scratch / "file"); })();
        return wait_readable({guest.files.changes()->alarm().get()}, std::chrono::milliseconds(0))
            .has_value();
    };
    EXPECT_FALSE(wakes());
    guest.release(guest.open(file, O_RDONLY));
    EXPECT_FALSE(wakes());
    guest.open(file, O_RDONLY);
    EXPECT_TRUE(wakes());
    EXPECT_FALSE(wakes());
}

TEST_F(Caching, AFileThatAnotherProcessHasMappedIsNotCachedUntilThatEnds) {
    guest.open(file, O_RDONLY);
    Child mapper;
    EXPECT_TRUE(outdates(file, ChangeTable::names_and_attributes, [&] {
        mapper = spawn({}, [&](Channel& parent) {
            const void* page =
                ::mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, open_file(scratch / "file", O_RDWR).get(), 0);
            parent.send(page != MAP_FAILED);
            parent.receive_unless_closed<Done>();
            return 0;
        });
        EXPECT_TRUE(mapper.channel.receive<bool>());
    }));
    EXPECT_EQ(lifetime(file), 0);
    EXPECT_NE(guest.open(file, O_RDONLY).open_flags & FOPEN_DIRECT_IO, 0);
    EXPECT_TRUE(outdates(file, ChangeTable::contents, [&] {
        mapper.channel = Channel();
        mapper.process.reap();
    }));
    EXPECT_GT(lifetime(file), 1);
}

TEST_F(Caching, AtTheLimitOfMarksEverythingIsOutdatedAndThenWatchedAgain) {
    EXPECT_TRUE(outdates(file, ChangeTable::names_and_attributes, [&] {
        for (std::size_t count = 0; count < mark_limit; ++count)
            guest.create(guest.root, std::to_string(count));
    }));
    EXPECT_GT(lifetime(file), 1);
    EXPECT_TRUE(outdates(file, ChangeTable::contents, by_another([&] { scratch.write("file", "new"); })));
}

TEST_F(Caching, ATableOutsideMemoryOrOutOfLineIsRefused) {
    EXPECT_EQ(mount(0, 16), EFAULT);
    EXPECT_EQ(mount(1 << 20, 8), EFAULT);
    EXPECT_EQ(mount(0, 4), EINVAL);
    EXPECT_FALSE(guest.files.changes()->is_active());
}

}  // namespace
}  // namespace runcell::test
