#include "snapshot/template_image.h"

#include <algorithm>

#include "base/archive.h"
#include "base/file.h"
#include "base/positioned_io.h"
#include "snapshot/image_writer.h"
#include "snapshot/page_plan.h"
#include "test/support/scratch.h"

namespace runcell::snapshot {
namespace {

using test::FailsWith;
using vmm::kvm::find_data;
using vmm::kvm::Mapping;
using vmm::kvm::page_size;

const std::size_t memory_size = 2048 * ::getpagesize();

struct TemplateImage : testing::Test {
    TemplateImage() {
        // More runs of data than there may be extents, with the first and the last byte among them.
        for (std::size_t run = 0; run < 40; ++run) memory.bytes()[run * run * page_size] = std::byte{7};
        memory.bytes().back() = std::byte{9};
        write_template(file, memory.bytes(), find_data(memory.bytes(), {}), "state");
        sound_index = read_index(file);
    }

    std::string load(std::size_t size = memory_size) const { return load_template(file, size).state; }

    // With a checksum to match.
    void forge_extents(const Extents& extents) const {
        ImageIndex index = sound_index;
        index.extents = extents;
        replace_index(file, index);
    }

    ImageIndex sound_index;
    test::Scratch scratch;
    Fd file = open_file(scratch / "saved", O_RDWR | O_CREAT, 0600);
    Mapping memory{memory_size, "memory"};
};

TEST_F(TemplateImage, EachCloneGetsTheMemoryAndKeepsItsWritesToItself) {
    for (int count = 0; count < 2; ++count) {
        const auto [clone, size, origin, state, expected] = load_template(file, memory_size);
        EXPECT_EQ(state, "state");
        EXPECT_TRUE(std::ranges::equal(clone.bytes(), memory.bytes()));
        std::ranges::fill(clone.bytes(), std::byte{1});
    }
}

TEST_F(TemplateImage, TuningChangesNoByteOfTheMemory) {
    const vmm::kvm::TouchedPages touched{{{0, 64 * page_size}, {4 * mebibyte, page_size}},
                                         {{4 * mebibyte, page_size}}};
    tune_template(file, touched);
    const auto [clone, size, origin, state, expected] = load_template(file, memory_size);
    EXPECT_EQ(state, "state");
    EXPECT_EQ(expected.written.at(0).offset, 4 * mebibyte);
    EXPECT_TRUE(std::ranges::equal(clone.bytes(), memory.bytes()));
}

TEST_F(TemplateImage, ARecorderTellsReadPagesFromWrittenOnesAndFromTheirNeighbours) {
    const vmm::kvm::SavedMachine clone = load_template(file, memory_size);
    const vmm::kvm::TouchRecorder recorder(clone.memory.bytes(), clone.origin.inherited);
    volatile std::byte* bytes = clone.memory.bytes().data();
    bytes[9 * page_size] = bytes[4 * page_size];
    const vmm::kvm::TouchedPages touched = recorder.so_far();
    EXPECT_EQ(encode(touched.all), encode(Extents{{4 * page_size, page_size}, {9 * page_size, page_size}}));
    EXPECT_EQ(encode(touched.written), encode(Extents{{9 * page_size, page_size}}));
}

TEST(PagePlan, SharesBlocksThatAreOnlyReadAndGivesHugePagesToUnusedOnes) {
    const std::uint64_t block = vmm::kvm::huge_page_size, many = 64 * page_size;
    // Read; read and written; untouched; zeros that are written; zeros that are not.
    const Extents data{{page_size, 3 * block - page_size}};
    const vmm::kvm::TouchedPages touched{
        {{page_size, many}, {block + page_size, many}, {3 * block, page_size}},
        {{block + page_size, page_size}, {3 * block, page_size}}};
    const PagePlan plan = plan_pages(5 * block, data, touched, [](const Extent&) { return true; });
    EXPECT_EQ(encode(plan.mapped), encode(Extents{{0, 3 * block}}));
    EXPECT_EQ(encode(plan.huge), encode(Extents{{4 * block, block}}));
    EXPECT_EQ(plan.touched.all.at(0).size, block);
    EXPECT_EQ(plan.touched.all.at(1).size, many);

    const PagePlan refused = plan_pages(5 * block, data, touched, [](const Extent&) { return false; });
    EXPECT_EQ(encode(refused.mapped), encode(data));
    EXPECT_EQ(encode(refused.touched), encode(touched));
}

TEST_F(TemplateImage, ZerosTakeNoSpace) {
    std::ranges::fill(memory.bytes().first(memory_size - 1), std::byte{0});
    write_template(file, memory.bytes(), find_data(memory.bytes(), {}), "state");
    EXPECT_LT(status_of(file).st_blocks * 512, memory_size / 16);

    const auto [clone, size, origin, state, expected] = load_template(file, memory_size);
    EXPECT_TRUE(std::ranges::equal(clone.bytes(), memory.bytes()));
}

TEST_F(TemplateImage, ACloneCanBeSavedWithPagesThatItNeverTouched) {
    check(::fsync(file.get()), "sync");
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    const auto [clone, size, origin, state, expected] = load_template(file, memory_size);
    const Fd second = open_file(scratch / "second", O_RDWR | O_CREAT, 0600);
    write_template(second, clone.bytes(), find_data(clone.bytes(), origin), "");

    const Mapping grandchild = load_template(second, memory_size).memory;
    EXPECT_TRUE(std::ranges::equal(grandchild.bytes(), memory.bytes()));
}

TEST_F(TemplateImage, DamageToAnyByteOfTheHeaderOrTheStateIsFound) {
    const auto expect_refusal_when_flipped = [&](std::size_t offset) {
        const auto original = read_at<char>(file, offset);
        const auto flipped = static_cast<char>(original ^ 8);
        write_at(file, offset, std::span(&flipped, 1));
        EXPECT_THROW(load(), std::runtime_error) << offset;
        write_at(file, offset, std::span(&original, 1));
    };
    const auto size = static_cast<std::size_t>(status_of(file).st_size);
    for (std::size_t offset = 0; offset < 40; ++offset) expect_refusal_when_flipped(offset);
    for (std::size_t offset = read_at<ImageHeader>(file, 0).index_offset; offset < size; ++offset)
        expect_refusal_when_flipped(offset);
    EXPECT_EQ(load(), "state");
}

TEST_F(TemplateImage, ATruncatedFileIsRefused) {
    for (const off_t size : {status_of(file).st_size - 1, static_cast<off_t>(page_size), off_t{0}}) {
        check(::ftruncate(file.get(), size), "truncate");
        EXPECT_THAT([&] { load(); }, FailsWith("cut short"));
    }
}

TEST_F(TemplateImage, TooLittleRoomOrAnotherVersionIsRefused) {
    EXPECT_EQ(load_template(file, 2 * memory_size).memory_size, memory_size);
    EXPECT_THAT([&] { load(memory_size / 2); },
                FailsWith(format("{} bytes of memory, which is more than {}", memory_size, memory_size / 2)));
    const std::uint64_t version = 999;
    write_at(file, 8, std::span(&version, 1));
    EXPECT_THAT([&] { load(); }, FailsWith("has format 999"));
}

TEST_F(TemplateImage, OneFromAHostWithOtherPagesIsRefused) {
    sound_index.large_page_size = static_cast<std::uint32_t>(4 * page_size);
    replace_index(file, sound_index);
    EXPECT_THAT([&] { load(); }, FailsWith(format("pages of {} KiB, and this one's are of {}", page_size >> 8,
                                                  page_size >> 10)));
}

TEST_F(TemplateImage, ForgedExtentsCannotMapOutsideMemory) {
    forge_extents({{0, memory_size}});
    EXPECT_EQ(load(), "state");
    forge_extents({{page_size, memory_size}});
    EXPECT_THAT([&] { load(); }, FailsWith("outside the machine's memory"));
    forge_extents({{-page_size, 2 * page_size}});
    EXPECT_THAT([&] { load(); }, FailsWith("outside the machine's memory"));
    forge_extents({{1, page_size}});
    EXPECT_THAT([&] { load(); }, FailsWith("whole pages"));
    forge_extents(Extents(ImageIndex::extent_limit + 1, {0, page_size}));
    EXPECT_THAT([&] { load(); }, FailsWith("too many extents"));
}

}  // namespace
}  // namespace runcell::snapshot
