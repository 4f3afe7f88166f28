#pragma once

#include <elf.h>

#include <algorithm>
#include <string>

#include "virtio/device.h"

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

// A device that serves nothing, and remembers what its transport did to it.
struct FakeDevice : virtio::Device {
    static constexpr std::uint64_t own_feature = 1 << 3;

    virtio::Description describe() const override { return description; }
    std::span<const std::byte> config() const override { return std::as_bytes(std::span(&setting, 1)); }

    void write_config(std::size_t offset, std::span<const std::byte> bytes) override {
        std::ranges::copy(bytes, std::as_writable_bytes(std::span(&setting, 1)).subspan(offset).begin());
    }

    void activate(const virtio::Activation& given) override {
        given.queue(0);
        history += '+';
        activation = given;
    }

    void deactivate() override { history += '-'; }
    void persist(Archive& archive) override { archive(saved_value); }

    virtio::Description description = {.type = 42, .queues = 2, .queue_size = 8, .features = own_feature};
    std::uint32_t setting = 0;
    std::uint32_t saved_value = 0;
    std::string history;
    virtio::Activation activation;
};

}  // namespace runcell::test
