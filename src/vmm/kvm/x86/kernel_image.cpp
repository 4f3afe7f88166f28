#include "vmm/kvm/x86/kernel_image.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "base/file.h"
#include "base/positioned_io.h"
#include "vmm/kvm/mapping.h"
#include "vmm/kvm/x86/layout.h"

namespace runcell::vmm::kvm::x86 {
namespace {

constexpr Elf64_Word xen_phys32_entry = 18;  // XEN_ELFNOTE_PHYS32_ENTRY
constexpr Elf64_Word runcell_growth = 1;

std::vector<Elf64_Phdr> read_segments(const Fd& file) {
    const auto file_size = static_cast<std::uint64_t>(status_of(file).st_size);
    const auto check_in_file = [&](std::uint64_t offset, std::uint64_t size) {
        if (offset > file_size || size > file_size - offset) fail("the file is cut short");
    };

    const auto header = file_size >= sizeof(Elf64_Ehdr) ? read_at<Elf64_Ehdr>(file, 0) : Elf64_Ehdr{};
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
        fail("it is not an ELF file: use an uncompressed vmlinux, not a bzImage");
    }
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64 ||
        header.e_phentsize != sizeof(Elf64_Phdr)) {
        fail("it is not built for x86-64");
    }
    check_in_file(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
    std::vector<Elf64_Phdr> segments(header.e_phnum);
    read_at(file, header.e_phoff, std::span(segments));
    for (const Elf64_Phdr& segment : segments) check_in_file(segment.p_offset, segment.p_filesz);
    return segments;
}

// Gives the low half of a value that is wider.
std::optional<std::uint32_t> find_note(const Fd& file, const std::vector<Elf64_Phdr>& segments,
                                       std::string_view owner, Elf64_Word type) {
    const auto padded = [](std::uint64_t size) { return (size + 3) / 4 * 4; };
    const std::uint64_t value_offset = sizeof(Elf64_Nhdr) + padded(owner.size() + 1);
    for (const Elf64_Phdr& notes : segments) {
        if (notes.p_type != PT_NOTE) continue;
        for (std::uint64_t offset = 0; offset + value_offset + sizeof(std::uint32_t) <= notes.p_filesz;) {
            const std::uint64_t start = notes.p_offset + offset;
            const auto header = read_at<Elf64_Nhdr>(file, start);
            offset += sizeof header + padded(header.n_namesz) + padded(header.n_descsz);
            if (header.n_type != type || header.n_namesz != owner.size() + 1 ||
                header.n_descsz < sizeof(std::uint32_t))
                continue;
            std::string name(owner.size(), '\0');
            read_at(file, start + sizeof header, std::span(name));
            if (name == owner) return read_at<std::uint32_t>(file, start + value_offset);
        }
    }
    return std::nullopt;
}

std::uint32_t find_entry(const Fd& file, const std::vector<Elf64_Phdr>& segments) {
    const auto entry = find_note(file, segments, "Xen", xen_phys32_entry);
    if (!entry) fail("it has no PVH entry point: build it with CONFIG_PVH=y");
    return *entry;
}

void load_segment(const Fd& file, const Elf64_Phdr& segment, std::span<std::byte> low_memory) {
    if (segment.p_filesz > segment.p_memsz) fail("a segment is larger in the file than in memory");
    if (segment.p_paddr < extended_memory_start) fail("a segment lies in the first megabyte");
    if (segment.p_paddr > low_memory.size() || segment.p_memsz > low_memory.size() - segment.p_paddr) {
        fail("it does not fit in {} MiB of memory", low_memory.size() >> 20);
    }
    copy_from_file(file, segment.p_offset, low_memory.subspan(segment.p_paddr, segment.p_filesz));
}

}  // namespace

bool has_growth_note(const Fd& file) {
    return find_note(file, read_segments(file), "runcell", runcell_growth).has_value();
}

LoadedKernel load_kernel_image(const Fd& file, const virtio::GuestMemory& memory) {
    const std::vector<Elf64_Phdr> segments = read_segments(file);
    LoadedKernel kernel{.entry = find_entry(file, segments), .end = 0};
    bool entry_is_loaded = false;
    for (const Elf64_Phdr& segment : segments) {
        if (segment.p_type != PT_LOAD) continue;
        load_segment(file, segment, memory.regions().front().bytes);
        kernel.end = std::max(kernel.end, segment.p_paddr + segment.p_memsz);
        entry_is_loaded |=
            kernel.entry >= segment.p_paddr && kernel.entry < segment.p_paddr + segment.p_filesz;
    }
    if (!entry_is_loaded) fail("its PVH entry point lies outside it");
    return kernel;
}

}  // namespace runcell::vmm::kvm::x86
