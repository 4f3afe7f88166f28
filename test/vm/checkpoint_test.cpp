#include <unistd.h>

#include <algorithm>

#include "base/digest.h"
#include "base/file.h"
#include "executor/vm/checkpoint/packing.h"
#include "test/support/scratch.h"
#include "vmm/kvm/positioned_io.h"
#include "vmm/kvm/x86/cpuid.h"

namespace runcell::executor::vm {
namespace {

using test::FailsWith;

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
        writer.add_memory({{0, 4096}, {1 << 20, 8192}},
                          [](std::span<std::byte> room) { std::ranges::fill(room, std::byte{7}); });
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
    EXPECT_EQ(sha256(read_file(path)), "cc838c02e3545518dd26fb9d18997c6d481fb2ddbe3521086e706f8d28c2862c");
}

TEST_F(Checkpoint, DamageToAnyPartIsFound) {
    const Fd file = open_file(path, O_RDWR);
    const std::size_t size = status_of(file).st_size, memory = Image(scratch.path()).index().memory_place;
    const std::size_t padding = sizeof(ImageHeader) + std::string_view("contents").size();
    for (std::size_t offset = 0; offset < size;
         offset += offset >= memory && offset < memory + 3 * 4096 ? 1024 : 1) {
        if (offset == padding) offset = memory;
        const auto original = vmm::kvm::read_at<char>(file, offset);
        const auto flipped = static_cast<char>(original ^ 1);
        vmm::kvm::write_at(file, offset, std::span(&flipped, 1));
        ::unlink(
            (scratch / stamp_name).c_str());  // Within a tick of the clock, the file's time may not move.
        EXPECT_THROW(read_it_all(), std::runtime_error) << offset;
        vmm::kvm::write_at(file, offset, std::span(&original, 1));
    }
    EXPECT_NO_THROW(read_it_all());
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

TEST(Processor, MustHaveEveryFeatureThatTheGuestSaw) {
    using namespace vmm::kvm::x86;
    const Cpuid fewer = {{.function = 7, .ebx = 0b01}}, more = {{.function = 7, .ebx = 0b11}};
    EXPECT_NO_THROW(check_covers(more, fewer));
    EXPECT_THAT([&] { check_covers(fewer, more); }, FailsWith("lacks the features 0x2 of CPUID leaf 0x7.0"));
    const Cpuid amd = {{.function = 0, .ebx = 0x68747541, .ecx = 0x444d4163, .edx = 0x69746e65}};
    EXPECT_THAT([&] { check_covers(amd, {}); }, FailsWith("another maker"));
}

}  // namespace
}  // namespace runcell::executor::vm
