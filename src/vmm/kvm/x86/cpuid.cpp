#include "vmm/kvm/x86/cpuid.h"

#include <asm/kvm_para.h>
#include <cpuid.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm::x86 {
namespace {

namespace leaf {
constexpr std::uint32_t vendor = 0;
constexpr std::uint32_t features = 1;
constexpr std::uint32_t intel_caches = 4;
constexpr std::uint32_t more_features = 7;
constexpr std::uint32_t intel_counters = 0xa;
constexpr std::uint32_t topology = 0xb;
constexpr std::uint32_t xsave = 0xd;
constexpr std::uint32_t amx_tiles = 0x1d;
constexpr std::uint32_t amx_multiplier = 0x1e;
constexpr std::uint32_t topology_v2 = 0x1f;
constexpr std::uint32_t extended_features = 0x80000001;
constexpr std::uint32_t sizes = 0x80000008;
constexpr std::uint32_t amd_svm = 0x8000000a;
constexpr std::uint32_t amd_caches = 0x8000001d;
constexpr std::uint32_t amd_topology = 0x8000001e;
constexpr std::uint32_t amd_features = 0x80000021;
constexpr std::uint32_t amd_counters = 0x80000022;
constexpr std::uint32_t amd_topology_v2 = 0x80000026;
}  // namespace leaf

// In ECX of leaf::features, but for the last, which is in EDX.
constexpr std::uint32_t vmx = 1U << 5;
constexpr std::uint32_t performance_capabilities = 1U << 15;
constexpr std::uint32_t x2apic = 1U << 21;
constexpr std::uint32_t tsc_deadline_timer = 1U << 24;
constexpr std::uint32_t hypervisor = 1U << 31;
constexpr std::uint32_t several_threads = 1U << 28;

// In ECX of leaf::extended_features.
constexpr std::uint32_t svm = 1U << 2;
constexpr std::uint32_t core_counters = 1U << 23;

// A page fault that is still pending in the host could not be saved.
constexpr std::uint32_t asynchronous_faults =
    1U << KVM_FEATURE_ASYNC_PF | 1U << KVM_FEATURE_ASYNC_PF_VMEXIT | 1U << KVM_FEATURE_ASYNC_PF_INT;

// A kvm_cpuid2 with room for as many entries as KVM allows.
struct Table {
    static constexpr std::uint32_t capacity = 256;
    std::uint32_t count = capacity;
    std::uint32_t padding = 0;
    kvm_cpuid_entry2 entries[capacity] = {};
};

Cpuid read_table(const Fd& fd, unsigned long request) {
    Table table;
    control(fd, with_size(request, offsetof(Table, entries)), &table, "get the CPU's features");
    return {table.entries, table.entries + table.count};
}

void set_bits(std::uint32_t& word, unsigned lowest, unsigned width, std::uint32_t value) {
    const std::uint32_t mask = ((1U << width) - 1) << lowest;
    word = (word & ~mask) | (value << lowest & mask);
}

struct Topology {
    std::uint32_t apic_id;
    std::uint32_t cores;

    std::uint32_t id_bits() const { return std::bit_width(cores - 1); }
    std::uint32_t ids() const { return 1U << id_bits(); }
};

// Intel and AMD agree on these fields. Each core has its own caches, but for the third level.
void describe_cache(kvm_cpuid_entry2& entry, const Topology& topology) {
    const bool exists = (entry.eax & 0x1f) != 0;
    if (!exists) return;
    const bool shared = (entry.eax >> 5 & 7) >= 3;
    set_bits(entry.eax, 14, 12, shared ? topology.ids() - 1 : 0);
    if (entry.function == leaf::intel_caches) set_bits(entry.eax, 26, 6, std::min(topology.ids() - 1, 63U));
}

void adjust(kvm_cpuid_entry2& entry, const Topology& topology, bool amd) {
    switch (entry.function) {
    case leaf::features:
        set_bits(entry.ebx, 24, 8, topology.apic_id);
        set_bits(entry.ebx, 16, 8, amd ? topology.cores : std::min(topology.ids(), 255U));
        entry.ecx &= ~(vmx | performance_capabilities);
        entry.ecx |= x2apic | tsc_deadline_timer | hypervisor;  // With that timer Linux needs no PIT.
        entry.edx = topology.cores > 1 ? entry.edx | several_threads : entry.edx & ~several_threads;
        break;
    case leaf::intel_caches:
    case leaf::amd_caches:
        describe_cache(entry, topology);
        break;
    case KVM_CPUID_FEATURES:
        entry.eax &= ~asynchronous_faults;
        break;
    case leaf::extended_features:
        entry.ecx &= ~(svm | core_counters);
        break;
    case leaf::sizes:
        if (amd) entry.ecx = topology.id_bits() << 12 | (topology.cores - 1);
        break;
    case leaf::amd_topology:
        entry.eax = entry.ebx = topology.apic_id;  // The APIC's and the core's numbers.
        entry.ecx = 0;
        break;
    default:
        break;
    }
}

void add_topology_leaf(Cpuid& cpuid, const Topology& topology) {
    enum Kind : std::uint32_t { end, thread, core };
    const auto add = [&](std::uint32_t level, Kind kind, std::uint32_t id_bits, std::uint32_t threads) {
        cpuid.push_back({.function = leaf::topology,
                         .index = level,
                         .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
                         .eax = id_bits,
                         .ebx = threads,
                         .ecx = kind << 8 | level,
                         .edx = topology.apic_id});
    };
    add(0, thread, 0, 1);
    add(1, core, topology.id_bits(), topology.cores);
    add(2, end, 0, 0);
}

// KVM gives AMX's registers only to a process that has asked for them, and we do not. Yet Linux 5.17 to 6.3
// still offers one of their two state components, and a guest that enables it alone takes a fault.
void hide_amx(Cpuid& cpuid) {
    constexpr std::uint32_t tile_config = 17, tile_data = 18;
    constexpr std::uint32_t bf16 = 1U << 22, tile = 1U << 24, int8 = 1U << 25;  // In EDX of subleaf 0.
    constexpr std::uint32_t fp16 = 1U << 21, complex = 1U << 8;  // In EAX and EDX of subleaf 1.
    std::erase_if(cpuid, [](const kvm_cpuid_entry2& entry) {
        return entry.function == leaf::amx_tiles || entry.function == leaf::amx_multiplier ||
               (entry.function == leaf::xsave && (entry.index == tile_config || entry.index == tile_data));
    });
    // Linux takes the size of the state from EBX, which KVM keeps right. ECX remains an upper bound.
    for (kvm_cpuid_entry2& entry : cpuid) {
        if (entry.function == leaf::xsave && entry.index == 0)
            entry.eax &= ~(1U << tile_config | 1U << tile_data);
        if (entry.function == leaf::more_features && entry.index == 0) entry.edx &= ~(bf16 | tile | int8);
        if (entry.function == leaf::more_features && entry.index == 1) {
            entry.eax &= ~fp16;
            entry.edx &= ~complex;
        }
    }
}

std::uint32_t host_ecx(std::uint32_t number) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __cpuid(number, eax, ebx, ecx, edx);
    return ecx;
}

}  // namespace

bool host_has_vmx_or_svm() {
    return (host_ecx(leaf::features) & vmx) != 0 || (host_ecx(leaf::extended_features) & svm) != 0;
}

Cpuid supported_cpuid(const Fd& kvm) {
    return read_table(kvm, KVM_GET_SUPPORTED_CPUID);
}

Cpuid guest_cpuid(Cpuid supported, unsigned index, unsigned cpus) {
    // A leaf that is left out reads as zeros.
    for (const std::uint32_t dropped : {leaf::intel_counters, leaf::amd_counters, leaf::amd_svm,
                                        leaf::topology, leaf::topology_v2, leaf::amd_topology_v2}) {
        std::erase_if(supported, [&](const kvm_cpuid_entry2& entry) { return entry.function == dropped; });
    }

    hide_amx(supported);
    const Topology topology{.apic_id = index, .cores = cpus};
    const bool amd = is_amd(supported);
    for (kvm_cpuid_entry2& entry : supported) adjust(entry, topology, amd);
    if (find_leaf(supported, leaf::vendor).eax >= leaf::topology) add_topology_leaf(supported, topology);
    return supported;
}

kvm_cpuid_entry2 find_leaf(const Cpuid& cpuid, std::uint32_t leaf) {
    for (const kvm_cpuid_entry2& entry : cpuid) {
        if (entry.function == leaf && entry.index == 0) return entry;
    }
    return {};
}

bool is_amd(const Cpuid& cpuid) {
    constexpr std::uint32_t hygon = 0x6f677948;  // "Hygo", which makes AMD's design.
    const std::uint32_t name = find_leaf(cpuid, leaf::vendor).ebx;
    return name == signature_AMD_ebx || name == hygon;
}

void check_addressable(const Cpuid& cpuid, const virtio::GuestMemory& memory) {
    const std::uint32_t bits = find_leaf(cpuid, leaf::sizes).eax & 0xff;
    const auto& [address, bytes] = memory.regions().back();
    if (std::cmp_greater(std::bit_width(address + bytes.size() - 1), bits)) {
        fail("the machine has more memory than this CPU's {} address bits can reach", bits);
    }
}

void check_covers(const Cpuid& offered, Cpuid seen) {
    using Entry = kvm_cpuid_entry2;
    constexpr struct {
        std::uint32_t leaf, subleaf, Entry::*word;
    } feature_words[] = {{leaf::features, 0, &Entry::ecx},
                         {leaf::features, 0, &Entry::edx},
                         {leaf::more_features, 0, &Entry::ebx},
                         {leaf::more_features, 0, &Entry::ecx},
                         {leaf::more_features, 0, &Entry::edx},
                         {leaf::more_features, 1, &Entry::eax},
                         {leaf::more_features, 1, &Entry::edx},
                         {leaf::more_features, 2, &Entry::edx},
                         {leaf::xsave, 0, &Entry::eax},
                         {leaf::xsave, 1, &Entry::eax},
                         {KVM_CPUID_FEATURES, 0, &Entry::eax},
                         {leaf::extended_features, 0, &Entry::ecx},
                         {leaf::extended_features, 0, &Entry::edx},
                         {leaf::sizes, 0, &Entry::ebx},
                         {leaf::amd_features, 0, &Entry::eax}};
    hide_amx(seen);  // A guest may have been told of it, but none could use it.
    if (is_amd(offered) != is_amd(seen)) fail("it is another maker's");
    for (const auto& feature : feature_words) {
        const auto bits = [&](const Cpuid& cpuid) -> std::uint32_t {
            const auto found = std::ranges::find_if(cpuid, [&](const Entry& entry) {
                return entry.function == feature.leaf && entry.index == feature.subleaf;
            });
            return found == cpuid.end() ? 0 : *found.*feature.word;
        };
        if (const std::uint32_t lacking = bits(seen) & ~bits(offered))
            fail("it lacks the features {:#x} of CPUID leaf {:#x}.{}", lacking, feature.leaf,
                 feature.subleaf);
    }
    const auto address_bits = [](const Cpuid& cpuid) { return find_leaf(cpuid, leaf::sizes).eax & 0xff; };
    if (address_bits(offered) < address_bits(seen))
        fail("its addresses have fewer than {} bits", address_bits(seen));
}

Cpuid get_cpuid(const Fd& vcpu) {
    return read_table(vcpu, KVM_GET_CPUID2);
}

void set_cpuid(const Fd& vcpu, const Cpuid& cpuid) {
    if (cpuid.size() > Table::capacity) fail("a vCPU has too many CPUID leaves");
    Table table{.count = static_cast<std::uint32_t>(cpuid.size())};
    std::ranges::copy(cpuid, table.entries);
    control(vcpu, with_size(KVM_SET_CPUID2, offsetof(Table, entries)), &table, "set a vCPU's features");
}

}  // namespace runcell::vmm::kvm::x86
