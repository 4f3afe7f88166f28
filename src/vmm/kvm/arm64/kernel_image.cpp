#include "vmm/kvm/arm64/kernel_image.h"

#include <array>

#include "base/file.h"
#include "base/positioned_io.h"
#include "vmm/kvm/mapping.h"

namespace runcell::vmm::kvm::arm64 {
namespace {

struct Header {
    static constexpr std::array<char, 4> own_magic = {'A', 'R', 'M', 0x64};

    std::uint64_t code, text_offset, image_size, flags;
    std::array<std::uint64_t, 3> reserved;
    std::array<char, 4> magic;
    std::uint32_t pe_offset;
};

Header read_header(const Fd& file) {
    const auto size = static_cast<std::uint64_t>(status_of(file).st_size);
    const auto header = size >= sizeof(Header) ? read_at<Header>(file, 0) : Header{};
    if (header.magic != Header::own_magic) fail("it is not an uncompressed arm64 Image");
    constexpr std::uint64_t big_endian = 1, page_size_bits = 6, small_pages = 2;
    if ((header.flags & (big_endian | page_size_bits)) != small_pages)
        fail("it must be little-endian, with pages of 4 KiB");
    if (size > header.image_size) fail("the file is longer than its header says");
    return header;
}

}  // namespace

Extent load_kernel_image(const Fd& file, std::span<std::byte> memory) {
    const Header header = read_header(file);
    if (header.text_offset > memory.size() || header.image_size > memory.size() - header.text_offset)
        fail("it does not fit in {} MiB of memory", memory.size() >> 20);
    copy_from_file(file, 0, memory.subspan(header.text_offset, status_of(file).st_size));
    return {header.text_offset, header.image_size};
}

// An Image keeps its ELF notes, but no table of where they are.
bool has_growth_note(const Fd& file) {
    using namespace std::string_view_literals;
    read_header(file);
    std::string image(status_of(file).st_size, '\0');
    read_at(file, 0, std::span(image));
    return image.find("\x08\0\0\0\x04\0\0\0\x01\0\0\0runcell\0"sv) != std::string::npos;
}

}  // namespace runcell::vmm::kvm::arm64
