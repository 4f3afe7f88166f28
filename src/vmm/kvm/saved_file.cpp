#include "vmm/kvm/saved_file.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <xxhash.h>

#include <array>
#include <cstring>
#include <vector>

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

struct Extent {
    std::uint64_t offset;
    std::uint64_t size;

    std::uint64_t end() const { return offset + size; }
};

struct Contents {
    // Only these parts of the image are mapped. A write to a mapped hole would cost a page of the file's
    // cache as well as the copy, and on tmpfs that page would stay for as long as the file.
    std::vector<Extent> extents;
    std::string state;

    void persist(Archive& archive) { archive(extents, state); }
};

// One byte for each page, odd if the page may hold data. It spares us from touching all the others.
std::vector<unsigned char> candidate_pages(std::span<const std::byte> memory, MemoryOrigin origin) {
    std::vector<unsigned char> pages(memory.size() / page_size, 1);
    struct sysinfo host {};
    check(::sysinfo(&host), "ask whether the host has swap");
    // A page in swap or in a file looks the same to mincore as one that was never touched.
    if (origin == MemoryOrigin::zeros && host.totalswap == 0) {
        check(::mincore(const_cast<std::byte*>(memory.data()), memory.size(), pages.data()),
              "find the memory in use");
    }
    return pages;
}

std::vector<Extent> find_data(std::span<const std::byte> memory, MemoryOrigin origin) {
    const std::array<std::byte, page_size> zeros{};
    const std::vector<unsigned char> candidates = candidate_pages(memory, origin);
    std::vector<Extent> runs;
    for (std::size_t offset = 0; offset < memory.size(); offset += page_size) {
        if (candidates[offset / page_size] % 2 == 0) continue;
        if (std::memcmp(&memory[offset], zeros.data(), page_size) == 0) continue;
        if (runs.empty() || runs.back().end() != offset) runs.push_back({offset, 0});
        runs.back().size += page_size;
    }
    return runs;
}

// Bridges ever wider gaps until few extents are left.
std::vector<Extent> coalesce(std::vector<Extent> extents) {
    for (std::uint64_t gap = page_size; extents.size() > extent_limit; gap *= 2) {
        std::vector<Extent> fewer;
        for (const Extent& extent : extents) {
            if (fewer.empty() || extent.offset - fewer.back().end() > gap) fewer.push_back(extent);
            fewer.back().size = extent.end() - fewer.back().offset;
        }
        extents = std::move(fewer);
    }
    return extents;
}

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

void write_saved_file(const Fd& file, std::span<const std::byte> memory, MemoryOrigin origin,
                      std::string state) {
    check(::ftruncate(file.get(), 0), "empty the file");
    const std::vector<Extent> runs = find_data(memory, origin);
    for (const Extent& run : runs) {
        write_at(file, image_offset + run.offset, memory.subspan(run.offset, run.size));
    }

    const std::string contents = encode(Contents{coalesce(runs), std::move(state)});
    write_at(file, image_offset + memory.size(), std::span(contents));
    const Header header{magic, saved_format_version, memory.size(), contents.size(),
                        XXH3_64bits(contents.data(), contents.size())};
    write_at(file, 0, std::span(&header, 1));
}

void check_saved_file(const Fd& file, std::uint64_t memory_size) {
    read_contents(file, memory_size);
}

std::string load_saved_file(const Fd& file, Mapping& memory) {
    Contents contents = read_contents(file, memory.bytes().size());
    if (contents.extents.size() > extent_limit) fail("the file is damaged: it has too many extents");
    for (const Extent& extent : contents.extents) {
        if (extent.size == 0 || (extent.offset | extent.size) % page_size != 0) {
            fail("the file is damaged: an extent is not made of whole pages");
        }
        memory.overlay(extent.offset, extent.size, file, image_offset + extent.offset);
    }
    return std::move(contents.state);
}

}  // namespace runcell::vmm::kvm
