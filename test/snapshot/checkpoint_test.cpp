#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/digest.h"
#include "base/file.h"
#include "base/positioned_io.h"
#include "base/process.h"
#include "snapshot/mapped_memory.h"
#include "snapshot/packing.h"
#include "test/support/scratch.h"

namespace runcell::snapshot {
namespace {

using test::FailsWith;
using vmm::kvm::page_size;

struct Checkpoint : testing::Test {
    // One of everything.
    Checkpoint() {
        scratch.write("nameless", "contents");
        ImageWriter writer(scratch.path());
        writer.index = {.memory_mib = 128,
                        .cpus = 1,
                        .processor = "processor",
                        .firmware = "firmware",
                        .mounts = {"mount"},
                        .terminal = true,
                        .machine = "machine",
                        .files = "files",
                        .stages = {{.entries = {{"/link", S_IFLNK, 1, 2, 3, 4, "target"}}}},
                        .staged_since_ns = 5};
        writer.index.nameless_files = {pack_contents(writer, open_file(scratch / "nameless", O_RDONLY))};
        writer.add_memory(
            {{0, page_size}, {1 << 20, 2 * page_size}},
            [](std::uint64_t, std::span<std::byte> room) { std::ranges::fill(room, std::byte{7}); });
        writer.publish();
    }

    void read_it_all() const {
        const Image image(scratch.path());
        image.check_memory();
        unpack_contents(image, image.index().nameless_files.at(0), open_file(scratch / "nameless", O_WRONLY));
    }

    test::Scratch scratch;
    const std::string path = scratch / image_name;
};

// If this fails, stored checkpoints can no longer be read. Raise the version, and keep reading the old one.
TEST_F(Checkpoint, FormatOneIsAsItWasReleased) {
    if (page_size != ImageIndex::usual_page_size) GTEST_SKIP() << "it was released for pages of 4 KiB alone";
    const std::uint64_t released = 1;
    write_at(open_file(path, O_WRONLY), offsetof(ImageHeader, version), std::span(&released, 1));
    EXPECT_NO_THROW(read_it_all());
    EXPECT_EQ(sha256(read_file(path)), "cc838c02e3545518dd26fb9d18997c6d481fb2ddbe3521086e706f8d28c2862c");
}

TEST_F(Checkpoint, DamageToAnyPartIsFound) {
    const Fd file = open_file(path, O_RDWR);
    const std::size_t size = status_of(file).st_size, memory = Image(scratch.path()).index().memory_place;
    const std::size_t padding = sizeof(ImageHeader) + std::string_view("contents").size();
    for (std::size_t offset = 0; offset < size;
         offset += offset >= memory && offset < memory + 3 * page_size ? 1024 : 1) {
        if (offset == padding) offset = memory;
        const auto original = read_at<char>(file, offset);
        const auto flipped = static_cast<char>(original ^ 8);
        write_at(file, offset, std::span(&flipped, 1));
        EXPECT_THROW(read_it_all(), std::runtime_error) << offset;
        write_at(file, offset, std::span(&original, 1));
    }
    EXPECT_NO_THROW(read_it_all());
}

// More runs of data than an image has extents, so that it has holes. With the parameter, it cannot be shared.
struct MappedMemory : testing::TestWithParam<bool> {
    static constexpr std::size_t runs = 100;
    static inline const std::size_t page = vmm::kvm::page_size;

    MappedMemory() {
        ImageWriter writer(scratch.path());
        writer.index.memory_mib = 128;
        Extents data;
        for (std::size_t run = 0; run < runs; ++run) data.push_back({3 * run * page, page});
        writer.add_memory(
            data, [](std::uint64_t, std::span<std::byte> room) { std::ranges::fill(room, std::byte{7}); });
        writer.publish();
    }

    // It answers each message with whether its memory is as it was saved.
    Child start_clone() const {
        return spawn({}, [&](Channel& parent) {
            const Fd writer = GetParam() ? open_file(path, O_WRONLY) : Fd();
            vmm::kvm::Mapping memory = vmm::kvm::Mapping::for_guest(128 << 20);
            map_checked_memory(Image(scratch.path()), memory);
            for (;;) {
                bool is_right = true;
                for (std::size_t at = 0; at < 3 * runs * page; at += 64)
                    is_right = is_right && memory.bytes()[at] == std::byte(at / page % 3 == 0 ? 7 : 0);
                parent.send(is_right);
                if (!parent.receive_unless_closed<bool>()) return 0;
            }
        });
    }

    // As a disk would, which leaves the stamp as good as before.
    void damage(std::size_t number) const {
        const Image image(scratch.path());
        write_at(open_file(path, O_WRONLY), image.index().memory_place + number * page, std::span("damage"));
        stamp_as_checked(image.folder(), image.file());
    }

    void expect_refusal() const {
        Child clone = start_clone();
        EXPECT_THAT([&] { clone.channel.receive<bool>(); }, FailsWith("a page of its memory is wrong"));
        clone.process.signal(SIGKILL);
        clone.process.reap();
    }

    test::Scratch scratch;
    const std::string path = scratch / image_name;
};

INSTANTIATE_TEST_SUITE_P(SharedOrCopied, MappedMemory, testing::Bool());

TEST_P(MappedMemory, DamageThatLeftTheStampAloneIsRefused) {
    damage(3 * (runs - 1));
    expect_refusal();
}

TEST_P(MappedMemory, DamageInAHoleIsRefused) {
    damage(5);
    expect_refusal();
}

TEST_P(MappedMemory, AWriteToTheImageNeverReachesAClone) {
    Child clone = start_clone();
    EXPECT_TRUE(clone.channel.receive<bool>());
    const bool shares =
        read_file(format("/proc/{}/maps", clone.process.pid())).find(image_name) != std::string::npos;
    damage(0);
    if (!shares) {
        clone.channel.send(true);
        EXPECT_TRUE(clone.channel.receive<bool>());
        clone.process.signal(SIGTERM);
    }
    EXPECT_EQ(clone.process.reap(), 128 + (shares ? SIGKILL : SIGTERM));
    EXPECT_FALSE(shares && GetParam());
}

TEST_F(Checkpoint, OneThatOthersCouldChangeIsRefused) {
    ::chmod(path.c_str(), 0660);
    EXPECT_THAT([&] { read_it_all(); }, FailsWith("only this user or root"));
}

TEST_F(Checkpoint, AStageCannotBeUnpackedOutsideItsFolder) {
    make_folders(scratch / "upper", 0700);
    const fs::StageFolders fresh{.upper = open_folder(scratch / "upper"),
                                 .journal = open_file(scratch / "nameless", O_RDWR)};
    const Image image(scratch.path());
    const std::vector<PackedEntry> forged[] = {
        {{"/../escaped", S_IFREG}},
        {{.path = "/up", .mode = S_IFLNK, .target = ".."}, {"/up/escaped", S_IFREG}},
        {{.path = "/twin", .mode = S_IFREG, .target = "/../nameless"}}};
    for (const auto& entries : forged)
        EXPECT_THROW(unpack_stage(image, {.entries = entries}, fresh), std::runtime_error);
    EXPECT_FALSE(exists(scratch / "escaped") || exists(scratch / "upper/twin"));
}

}  // namespace
}  // namespace runcell::snapshot
