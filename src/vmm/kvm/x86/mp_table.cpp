#include "vmm/kvm/x86/mp_table.h"

#include <cstdint>
#include <cstring>
#include <numeric>
#include <string>

#include "base/archive.h"
#include "vmm/kvm/x86/layout.h"

namespace runcell::vmm::kvm::x86 {
namespace {

constexpr std::uint8_t revision = 4;
constexpr std::uint8_t io_apic_id = 0;  // As KVM resets it. I/O and local APICs are numbered apart.

struct FloatingPointer {
    char signature[4] = {'_', 'M', 'P', '_'};
    std::uint32_t table = 0;
    std::uint8_t paragraphs = 1;
    std::uint8_t specification = revision;
    std::uint8_t checksum = 0;
    std::uint8_t features[5] = {};
};

struct TableHeader {
    char signature[4] = {'P', 'C', 'M', 'P'};
    std::uint16_t length = 0;
    std::uint8_t specification = revision;
    std::uint8_t checksum = 0;
    char maker[8] = {'r', 'u', 'n', 'c', 'e', 'l', 'l', ' '};
    char product[12] = {'m', 'i', 'c', 'r', 'o', 'V', 'M', ' ', ' ', ' ', ' ', ' '};
    std::uint32_t maker_table = 0;
    std::uint16_t maker_table_size = 0;
    std::uint16_t entry_count = 0;
    std::uint32_t local_apic = local_apic_address;
    std::uint32_t extension = 0;
};

struct Processor {
    enum : std::uint8_t { enabled = 1, boots = 2 };
    std::uint8_t type = 0;
    std::uint8_t apic_id = 0;
    std::uint8_t apic_version = 0x14;
    std::uint8_t flags = enabled;
    std::uint32_t unused[4] = {};  // Linux asks CPUID instead.
};

struct Bus {
    std::uint8_t type = 1;
    std::uint8_t id = 0;
    char kind[6] = {'I', 'S', 'A', ' ', ' ', ' '};
};

struct IoApic {
    std::uint8_t type = 2;
    std::uint8_t id = io_apic_id;
    std::uint8_t version = 0x11;
    std::uint8_t enabled = 1;
    std::uint32_t address = io_apic_address;
};

struct Interrupt {
    enum Type : std::uint8_t { to_io_apic = 3, to_local_apic = 4 };
    enum Kind : std::uint8_t { vectored = 0, non_maskable = 1, external = 3 };
    static constexpr std::uint8_t every_apic = 0xff;

    Type type = to_io_apic;
    Kind kind = vectored;
    std::uint16_t flags = 0;  // As the bus has it: a rising edge.
    std::uint8_t bus = 0;
    std::uint8_t line = 0;
    std::uint8_t apic = io_apic_id;
    std::uint8_t pin = 0;
};

// The byte that brings the sum to zero.
std::uint8_t checksum_of(const std::string& bytes) {
    return static_cast<std::uint8_t>(-std::accumulate(bytes.begin(), bytes.end(), 0));
}

std::string make_table(unsigned cpus) {
    TableHeader header;
    std::string entries;
    const auto add = [&](const auto& entry) {
        entries += encode(entry);
        ++header.entry_count;
    };

    add(Processor{.flags = Processor::enabled | Processor::boots});
    for (unsigned id = 1; id < cpus; ++id) add(Processor{.apic_id = static_cast<std::uint8_t>(id)});
    add(Bus{});
    add(IoApic{});
    for (std::uint8_t line = 0; line < std::uint8_t{isa_lines}; ++line) {
        add(Interrupt{.line = line, .pin = line});
    }
    constexpr Interrupt::Type local = Interrupt::to_local_apic;
    add(Interrupt{.type = local, .kind = Interrupt::external, .apic = 0, .pin = 0});
    add(Interrupt{.type = local, .kind = Interrupt::non_maskable, .apic = Interrupt::every_apic, .pin = 1});

    header.length = static_cast<std::uint16_t>(sizeof header + entries.size());
    header.checksum = checksum_of(encode(header) + entries);
    return encode(header) + entries;
}

}  // namespace

void write_mp_table(const virtio::GuestMemory& memory, unsigned cpus) {
    FloatingPointer pointer{.table = mp_table_address + sizeof(FloatingPointer)};
    pointer.checksum = checksum_of(encode(pointer));
    const std::string bytes = encode(pointer) + make_table(cpus);
    std::memcpy(memory.slice(mp_table_address, bytes.size()).data(), bytes.data(), bytes.size());
}

}  // namespace runcell::vmm::kvm::x86
