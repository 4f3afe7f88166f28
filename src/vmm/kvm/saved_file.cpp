#include "vmm/kvm/saved_file.h"

#include <xxhash.h>

#include <array>

#include "base/archive.h"
#include "vmm/kvm/positioned_io.h"

namespace runcell::vmm::kvm {
namespace {

constexpr std::array<char, 8> magic = {'r', 'u', 'n', 'c', 'e', 'l', 'l', 'M'};
constexpr std::size_t image_offset = page_size;
constexpr std::size_t contents_limit = 16 << 20;
constexpr std::size_t extent_limit = 16;

struct Header {
    std::array<char, 8> magic;
    std::uint64_t version;
    std::uint64_t memory_size;
    std::uint64_t contents_size;
    std::uint64_t checksum;
};

struct Contents {
    // Only these parts of the image are mapped. A write to a mapped hole would cost a page of the file's
    // cache as well as the copy, and on tmpfs that page would stay for as long as the file.
    Extents extents;
    std::string state;

    void persist(Archive& archive) { archive(extents, state); }
};

Contents read_contents(const Fd& file, std::uint64_t memory_size) {
    const auto header = read_at<Header>(file, 0);
    if (header.magic != magic) fail("the file is not a saved machine");
    if (header.version != saved_format_version) {
        fail("the file has format {}, not {}", header.version, saved_format_version);
    }
    if (header.memory_size != memory_size) {
        fail("it was saved with {} bytes of memory, not {}", header.memory_size, memory_size);
    }
    if (header.contents_size > contents_limit) fail("the file is damaged: its state is too large");

    // The contents come last, so reading them also shows that the whole image is there.
    std::string bytes(header.contents_size, '\0');
    read_at(file, image_offset + memory_size, std::span(bytes));
    if (XXH3_64bits(bytes.data(), bytes.size()) != header.checksum) {
        fail("the file is damaged: its checksum is wrong");
    }
    return decode<Contents>(bytes);
}

}  // namespace

void write_saved_file(const Fd& file, std::span<const std::byte> memory, const Extents& data,
                      std::string state) {
    check(::ftruncate(file.get(), 0), "empty the file");
    for (const Extent& run : data) {
        write_at(file, image_offset + run.offset, memory.subspan(run.offset, run.size));
    }

    const std::string contents = encode(Contents{coalesce(data, extent_limit), std::move(state)});
    write_at(file, image_offset + memory.size(), std::span(contents));
    const Header header{magic, saved_format_version, memory.size(), contents.size(),
                        XXH3_64bits(contents.data(), contents.size())};
    write_at(file, 0, std::span(&header, 1));
}

void check_saved_file(const Fd& file, std::uint64_t memory_size) {
    read_contents(file, memory_size);
}

SavedMachine load_saved_file(const Fd& file, std::uint64_t memory_size) {
    Contents contents = read_contents(file, memory_size);
    if (contents.extents.size() > extent_limit) fail("the file is damaged: it has too many extents");
    within("the file is damaged", [&] { check_extents(contents.extents, memory_size); });
    Mapping memory = Mapping::in_small_pages(memory_size);
    for (const Extent& extent : contents.extents)
        memory.overlay(extent.offset, extent.size, file, image_offset + extent.offset);
    return {std::move(memory), {std::move(contents.extents)}, std::move(contents.state)};
}

}  // namespace runcell::vmm::kvm
