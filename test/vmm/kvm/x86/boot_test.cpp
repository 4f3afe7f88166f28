// What a guest finds when it starts: its kernel, its tables, its CPU and its ports.
#include "vmm/kvm/x86/boot.h"

#include <cstring>
#include <numeric>

#include "test/support/scratch.h"
#include "test/vmm/kvm/x86/tiny_kernel.h"
#include "vmm/growth.h"
#include "vmm/kvm/mapping.h"
#include "vmm/kvm/support.h"
#include "vmm/kvm/x86/cpuid.h"
#include "vmm/kvm/x86/layout.h"
#include "vmm/kvm/x86/ports.h"

namespace runcell::vmm::kvm::x86 {
namespace {

using test::FailsWith;
using test::TinyKernel;
using testing::ElementsAre;
using testing::Pair;

constexpr std::uint64_t MiB = 1 << 20;
constexpr std::uint64_t GiB = 1 << 30;

struct Guest {
    explicit Guest(std::uint64_t size = 8 * MiB) : ram(size, "memory"), memory(place_memory(ram.bytes())) {}

    EntryPoint boot(const std::string& kernel = encode(TinyKernel{})) {
        scratch.write("kernel", kernel);
        scratch.write("initrd", initrd);
        return load_linux(memory, {scratch / "kernel", scratch / "initrd", arguments, cpus});
    }

    std::string text(std::uint64_t address, std::size_t size) const {
        return {reinterpret_cast<const char*>(memory.slice(address, size).data()), size};
    }

    std::uint64_t number(std::uint64_t address, std::size_t size) const {
        std::uint64_t value = 0;
        std::memcpy(&value, memory.slice(address, size).data(), size);
        return value;
    }

    int byte_sum(std::uint64_t address, std::size_t size) const {
        const std::string bytes = text(address, size);
        return std::accumulate(bytes.begin(), bytes.end(), 0) & 0xff;
    }

    std::vector<std::pair<std::uint64_t, std::uint64_t>> ram_ranges(std::uint32_t info) const {
        std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
        for (std::uint64_t index = 0; index < number(info + 48, 4); ++index) {
            const std::uint64_t entry = number(info + 40, 8) + index * 24;
            EXPECT_EQ(number(entry + 16, 4), 1);
            ranges.emplace_back(number(entry, 8), number(entry, 8) + number(entry + 8, 8));
        }
        return ranges;
    }

    test::Scratch scratch;
    Mapping ram;
    virtio::GuestMemory memory;
    std::string initrd = "archive";
    std::string arguments = "quiet";
    unsigned cpus = 1;
};

TEST(Boot, TheStartInfoLeadsToTheArgumentsTheInitrdAndTheMemory) {
    Guest guest;
    const auto [entry, info] = guest.boot();
    EXPECT_EQ(entry, TinyKernel::address);
    EXPECT_EQ(guest.text(entry, 4), "code");
    EXPECT_EQ(guest.number(info, 4), 0x336ec578);
    EXPECT_EQ(guest.text(guest.number(info + 24, 8), 6), std::string("quiet\0", 6));
    ASSERT_EQ(guest.number(info + 12, 4), 1);
    const std::uint64_t module = guest.number(info + 16, 8);
    EXPECT_EQ(guest.text(guest.number(module, 8), guest.number(module + 8, 8)), "archive");
    EXPECT_THAT(guest.ram_ranges(info), ElementsAre(Pair(0, 0xa0000), Pair(MiB, 8 * MiB)));
}

TEST(Boot, MemoryGoesOnAboveTheHole) {
    Guest exact(3 * GiB);
    EXPECT_EQ(exact.ram_ranges(exact.boot().start_info).size(), 2);
    Guest large(5 * GiB);
    EXPECT_THAT(large.ram_ranges(large.boot().start_info),
                ElementsAre(Pair(0, 0xa0000), Pair(MiB, 3 * GiB), Pair(4 * GiB, 6 * GiB)));
    EXPECT_EQ(large.memory.slice(4 * GiB, 1).data(), &large.ram.bytes()[3 * GiB]);
}

TEST(Boot, OddMemorySizesAreRefused) {
    check_memory_size(128 * MiB);
    for (const std::uint64_t size : {std::uint64_t{0}, MiB, 128 * MiB + 1, 1024 * GiB}) {
        EXPECT_THAT([&] { check_memory_size(size); }, FailsWith("in whole pages"));
    }
}

TEST(Boot, AnUnsuitableKernelIsRefusedWithTheReason) {
    const std::pair<void (*)(TinyKernel&), std::string> cases[] = {
        {[](TinyKernel& k) { k.header.e_ident[0] = 'M'; }, "not an ELF file"},
        {[](TinyKernel& k) { k.header.e_machine = EM_AARCH64; }, "not built for x86-64"},
        {[](TinyKernel& k) { k.header.e_phnum = 999; }, "cut short"},
        {[](TinyKernel& k) { k.load.p_offset = UINT64_MAX; }, "cut short"},
        {[](TinyKernel& k) { k.entry_note.header.n_type = 17; }, "no PVH entry point"},
        {[](TinyKernel& k) { k.other_note.header.n_descsz = UINT32_MAX; }, "no PVH entry point"},
        {[](TinyKernel& k) { k.entry_note.value = 0x300000; }, "entry point lies outside"},
        {[](TinyKernel& k) { k.load.p_memsz = 1; }, "larger in the file"},
        {[](TinyKernel& k) { k.load.p_paddr = 0x7000; }, "first megabyte"},
        {[](TinyKernel& k) { k.load.p_memsz = 7 * MiB; }, "does not fit in 8 MiB"},
        {[](TinyKernel& k) { k.load.p_paddr = UINT64_MAX - 10; }, "does not fit in 8 MiB"},
    };
    Guest guest;
    for (const auto& [damage, reason] : cases) {
        TinyKernel kernel;
        damage(kernel);
        EXPECT_THAT([&] { guest.boot(encode(kernel)); }, FailsWith(reason));
    }
    EXPECT_THAT([&] { guest.boot(""); }, FailsWith("not an ELF file"));
    EXPECT_THAT([&] { load_linux(guest.memory, {.kernel = guest.scratch / "none"}); },
                FailsWith("/none: the file is missing"));
}

TEST(Boot, AnInitrdOrArgumentsThatDoNotFitAreRefused) {
    Guest guest;
    guest.arguments.assign(2048, 'x');
    EXPECT_THAT([&] { guest.boot(); }, FailsWith("arguments are too long"));
    guest.initrd.assign(6 * MiB, 'x');
    EXPECT_THAT([&] { guest.boot(); }, FailsWith("does not fit above the kernel"));
}

TEST(Boot, TheMpTableListsEveryCpuAndLine) {
    Guest guest;
    guest.cpus = most_cpus;
    guest.boot();
    ASSERT_EQ(guest.text(mp_table_address, 4), "_MP_");
    EXPECT_EQ(guest.byte_sum(mp_table_address, 16), 0);
    const std::uint64_t table = guest.number(mp_table_address + 4, 4);
    const std::uint64_t length = guest.number(table + 4, 2);
    ASSERT_EQ(guest.text(table, 4), "PCMP");
    EXPECT_EQ(guest.byte_sum(table, length), 0);

    unsigned cpus = 0;
    unsigned lines = 0;
    std::uint64_t entry = table + 44;
    for (std::uint64_t left = guest.number(table + 34, 2); left > 0; --left) {
        const std::uint64_t type = guest.number(entry, 1);
        if (type == 0) {
            EXPECT_EQ(guest.number(entry + 3, 1), cpus == 0 ? 3 : 1);
            EXPECT_EQ(guest.number(entry + 1, 1), cpus++);
        } else if (type == 3) {
            EXPECT_EQ(guest.number(entry + 5, 1), lines);
            EXPECT_EQ(guest.number(entry + 7, 1), lines++);
        }
        entry += type == 0 ? 20 : 8;
    }
    EXPECT_EQ(entry, table + length);
    EXPECT_EQ(cpus, most_cpus);
    EXPECT_EQ(lines, isa_lines);
}

Cpuid host_with_every_bit(std::uint32_t vendor) {
    Cpuid cpuid = {{.function = 0, .eax = 0x1f, .ebx = vendor}};
    for (const std::uint32_t leaf : {1U, 4U, 0xaU, 0xbU, 0x1fU, 0x80000001U, 0x80000008U, 0x8000001eU}) {
        cpuid.push_back({.function = leaf, .eax = ~0U, .ebx = ~0U, .ecx = ~0U, .edx = ~0U});
    }
    return cpuid;
}

TEST(Cpuid, AnIntelGuestSeesItsOwnTopologyAndNoVmx) {
    const Cpuid cpuid = guest_cpuid(host_with_every_bit(0x756e6547), 2, 3);
    EXPECT_EQ(find_leaf(cpuid, 1).ecx & 1 << 5, 0);
    EXPECT_EQ(find_leaf(cpuid, 1).ebx >> 16, 0x0204);  // APIC 2 of 4 possible.
    EXPECT_EQ(find_leaf(cpuid, 4).eax >> 26, 3);
    EXPECT_EQ(find_leaf(cpuid, 0xa).eax, 0);
    EXPECT_EQ(find_leaf(cpuid, 0x1f).ebx, 0);

    std::vector<std::vector<std::uint32_t>> levels;
    for (const kvm_cpuid_entry2& entry : cpuid) {
        if (entry.function == 0xb) levels.push_back({entry.eax, entry.ebx, entry.ecx, entry.edx});
    }
    EXPECT_THAT(levels, ElementsAre(ElementsAre(0, 1, 0x100, 2), ElementsAre(2, 3, 0x201, 2),
                                    ElementsAre(0, 0, 2, 2)));
}

TEST(Cpuid, AnAmdGuestSeesItsOwnTopologyAndNoSvm) {
    const Cpuid cpuid = guest_cpuid(host_with_every_bit(0x68747541), 2, 3);
    EXPECT_EQ(find_leaf(cpuid, 0x80000001).ecx & 1 << 2, 0);
    EXPECT_EQ(find_leaf(cpuid, 0x80000008).ecx, 0x2002);
    EXPECT_EQ(find_leaf(cpuid, 0x8000001e).ebx, 2);
}

TEST(Cpuid, MemoryBeyondTheAddressLinesIsRefused) {
    const Guest guest(4 * GiB);
    check_addressable({{.function = 0x80000008, .eax = 33}}, guest.memory);
    const Cpuid narrow = {{.function = 0x80000008, .eax = 32}};
    EXPECT_THAT([&] { check_addressable(narrow, guest.memory); }, FailsWith("32 address bits"));
}

TEST(Ports, TheSerialPortPrintsAllButItsSpeed) {
    ConsoleTail console;
    Ports ports(console);
    ports.write(0x3fb, 0x83);
    ports.write(0x3f8, 1);
    ports.write(0x3fb, 0x03);
    for (const char character : std::string("ok\r\n")) ports.write(0x3f8, character);
    EXPECT_EQ(console.text(), "ok\n");
    EXPECT_NE(ports.read(0x3fd) & 0x20, 0);
}

TEST(Ports, EitherResetLineEndsTheMachine) {
    ConsoleTail console;
    Ports ports(console);
    ports.write(0x64, 0xaa);
    ports.write(0xcf9, 2);
    EXPECT_THAT([&] { ports.write(0x64, 0xfe); }, FailsWith("reset"));
    EXPECT_THAT([&] { ports.write(0xcf9, 6); }, FailsWith("reset"));
}

TEST(Support, ErrorsNameTheCauseInWordsThatEnginesDoNotMisread) {
    const test::Scratch scratch;
    scratch.write("plain", "");
    EXPECT_THAT([&] { open_kvm(scratch / "plain"); }, FailsWith("is not a KVM device"));
    EXPECT_THAT([&] { open_kvm(scratch / "none"); }, FailsWith("/none is missing"));
    EXPECT_THAT([&] { open_kvm(scratch / "none"); }, testing::Not(FailsWith("no such file")));
}

}  // namespace
}  // namespace runcell::vmm::kvm::x86
