#include "vmm/kvm/x86/msrs.h"

#include <asm/kvm_para.h>

#include <algorithm>

#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm::x86 {
namespace {

std::vector<std::uint32_t> list_indexes(const Fd& kvm, unsigned long request) {
    constexpr std::uint32_t capacity = 1024;
    struct {  // A kvm_msr_list.
        std::uint32_t count = capacity;
        std::uint32_t indexes[capacity];
    } list;
    control(kvm, with_size(request, sizeof list.count), &list, "list the MSRs");
    return {list.indexes, list.indexes + list.count};
}

// A kvm_msrs with room for as many entries as one call takes.
struct Batch {
    static constexpr std::size_t capacity = 255;
    std::uint32_t count;
    std::uint32_t padding = 0;
    kvm_msr_entry entries[capacity];

    explicit Batch(std::span<const kvm_msr_entry> msrs)
        : count(static_cast<std::uint32_t>(std::min(msrs.size(), capacity))) {
        std::ranges::copy(msrs.first(count), entries);
    }
};

constexpr unsigned long get_request = with_size(KVM_GET_MSRS, offsetof(Batch, entries));
constexpr unsigned long set_request = with_size(KVM_SET_MSRS, offsetof(Batch, entries));

bool needs_no_saving(std::uint32_t index) {
    const bool hyper_v = index >= 0x40000000 && index <= 0x400001ff;  // Never offered.
    const bool nested_vmx = index >= 0x480 && index <= 0x493;         // Likewise.
    // Writing a wall clock's register is a command, and the old system time's is an alias of the new.
    return hyper_v || nested_vmx || index == MSR_KVM_WALL_CLOCK || index == MSR_KVM_WALL_CLOCK_NEW ||
           index == MSR_KVM_SYSTEM_TIME;
}

// KVM has these, but does not list them.
void add_memory_type_registers(std::vector<std::uint32_t>& indexes) {
    for (std::uint32_t variable = 0x200; variable <= 0x20f; ++variable) indexes.push_back(variable);
    indexes.insert(indexes.end(), {0x250, 0x258, 0x259});
    for (std::uint32_t fixed = 0x268; fixed <= 0x26f; ++fixed) indexes.push_back(fixed);
    indexes.push_back(msr::default_memory_type);
}

}  // namespace

std::vector<std::uint32_t> saved_msr_indexes(const Fd& kvm) {
    std::vector<std::uint32_t> indexes = list_indexes(kvm, KVM_GET_MSR_INDEX_LIST);
    std::erase_if(indexes, needs_no_saving);
    add_memory_type_registers(indexes);
    // The deadline is measured against the TSC at the moment when it is set.
    std::erase(indexes, msr::tsc_deadline);
    indexes.push_back(msr::tsc_deadline);
    return indexes;
}

Msrs feature_msrs(const Fd& kvm) {
    if (capability(kvm, KVM_CAP_GET_MSR_FEATURES) == 0) return {};
    return get_msrs(kvm, list_indexes(kvm, KVM_GET_MSR_FEATURE_INDEX_LIST));
}

void check_no_new_flaws(const Msrs& offered, const Msrs& seen) {
    // Most bits deny a flaw or offer a cure. RSBA and RRSBA admit one, and two matter only to a hypervisor.
    constexpr std::uint64_t admissions = 1 << 2 | 1 << 19, for_hypervisors = 1 << 3 | 1 << 6;
    const auto assurances = [](const Msrs& msrs) {
        const auto found = std::ranges::find(msrs, msr::arch_capabilities, &kvm_msr_entry::index);
        return ((found == msrs.end() ? 0 : found->data) ^ admissions) & ~for_hypervisors;
    };
    if (const std::uint64_t lost = assurances(seen) & ~assurances(offered))
        fail(
            "this host's CPU has flaws that the guest does not guard against: bits {:#x} of "
            "ARCH_CAPABILITIES",
            lost);
}

// In both directions KVM stops at the first register that it refuses, and says how many came before.
Msrs get_msrs(const Fd& vcpu, std::span<const std::uint32_t> indexes) {
    Msrs wanted;
    for (const std::uint32_t index : indexes) wanted.push_back({.index = index});
    Msrs found;
    for (std::span<const kvm_msr_entry> rest = wanted; !rest.empty();) {
        Batch batch(rest);
        const std::size_t done = control(vcpu, get_request, &batch, "get MSRs");
        found.insert(found.end(), batch.entries, batch.entries + done);
        rest = rest.subspan(done < batch.count ? done + 1 : done);
    }
    return found;
}

void set_msrs(const Fd& vcpu, std::span<const kvm_msr_entry> msrs) {
    while (!msrs.empty()) {
        const Batch batch(msrs);
        std::size_t done = control(vcpu, set_request, &batch, "set MSRs");
        if (done < batch.count) {
            // Some can only be read, which does no harm if they have the value already.
            const kvm_msr_entry& refused = msrs[done++];
            const Msrs present = get_msrs(vcpu, std::span(&refused.index, 1));
            if (present.empty() || present.front().data != refused.data) {
                fail("KVM refuses the value {:#x} for MSR {:#x}", refused.data, refused.index);
            }
        }
        msrs = msrs.subspan(done);
    }
}

}  // namespace runcell::vmm::kvm::x86
