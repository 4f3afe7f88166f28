#pragma once

#include <elf.h>

#include <cstddef>
#include <cstdint>

namespace runcell::test {

// The smallest file that passes for a kernel: one segment of code, and a PVH note.
struct TinyKernel {
    static constexpr std::uint32_t address = 0x200000;

    struct Note {
        Elf64_Nhdr header = {.n_namesz = 4, .n_descsz = 4, .n_type = 18};
        char name[4] = "Xen";
        std::uint32_t value = address;
    };

    Elf64_Ehdr header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                         .e_machine = EM_X86_64,
                         .e_phoff = sizeof(Elf64_Ehdr),
                         .e_phentsize = sizeof(Elf64_Phdr),
                         .e_phnum = 2};
    Elf64_Phdr load = {.p_type = PT_LOAD,
                       .p_offset = offsetof(TinyKernel, code),
                       .p_paddr = address,
                       .p_filesz = sizeof code,
                       .p_memsz = 0x1000};
    Elf64_Phdr notes = {
        .p_type = PT_NOTE, .p_offset = offsetof(TinyKernel, other_note), .p_filesz = 2 * sizeof(Note)};
    Note other_note = {.name = "GNU", .value = 1};
    Note entry_note;
    char code[128] = "code";
};

}  // namespace runcell::test
