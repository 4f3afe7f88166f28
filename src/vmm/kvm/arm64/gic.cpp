#include "vmm/kvm/arm64/gic.h"

#include "vmm/kvm/arm64/layout.h"
#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm::arm64 {
namespace {

using Registers = std::vector<GicState::Register>;

constexpr unsigned least_interrupts = 64, most_cpus_of_v2 = 8;

// A row of registers, with so many bits for each interrupt.
struct Row {
    std::uint32_t offset, bits;
};

// The configuration comes before the pending state, which means another thing for an edge than for a level.
constexpr Row groups{0x80, 1}, triggers{0xc00, 2}, priorities{0x400, 8}, enabled{0x100, 1}, pending{0x200, 1},
    active{0x300, 1};
constexpr Row v2_targets{0x800, 8}, v2_pending_sources{0xf20, 8}, v3_routes{0x6000, 64};

constexpr std::uint32_t control_register = 0, implementer_register = 8;
constexpr std::uint32_t private_frame = 0x10000;  // Of a redistributor.

void add_row(Registers& list, std::uint64_t group, std::uint64_t base, Row row, unsigned first,
             unsigned count) {
    for (std::uint32_t bit = first * row.bits; bit < (first + count) * row.bits; bit += 32)
        list.push_back({group, base + row.offset + bit / 8, 0});
}

// ICC_*_EL1, by CRm and op2.
constexpr std::uint64_t interface_register(std::uint64_t crm, std::uint64_t op2) {
    return 3 << 14 | 12 << 7 | crm << 3 | op2;
}

void add_v3_cpu(Registers& list, std::size_t cpu) {
    const std::uint64_t base = std::uint64_t{affinity_of(cpu)} << KVM_DEV_ARM_VGIC_V3_MPIDR_SHIFT;
    for (const Row row : {groups, triggers, priorities, enabled, pending, active})
        add_row(list, KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, base + private_frame, row, 0, private_interrupts);
    constexpr std::uint64_t priority_mask = 3 << 14 | 4 << 7 | 6 << 3;
    // SRE, CTLR, IGRPEN0, IGRPEN1, BPR0 and BPR1.
    for (const std::uint64_t name :
         {interface_register(12, 5), interface_register(12, 4), interface_register(12, 6),
          interface_register(12, 7), interface_register(8, 3), interface_register(12, 3), priority_mask})
        list.push_back({KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS, base + name, 0});
    // The active priorities, of which a host has one, two or four in each group.
    for (std::uint64_t index = 0; index < 4; ++index) {
        for (const std::uint64_t name : {interface_register(8, 4 + index), interface_register(9, index)})
            list.push_back({KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS, base + name, 0});
    }
}

void add_v2_cpu(Registers& list, std::size_t cpu) {
    const std::uint64_t base = std::uint64_t{cpu} << KVM_DEV_ARM_VGIC_CPUID_SHIFT;
    constexpr unsigned software_interrupts = 16;
    for (const Row row : {groups, triggers, priorities, enabled, pending, active})
        add_row(list, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, base, row, 0, private_interrupts);
    add_row(list, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, base, v2_pending_sources, 0, software_interrupts);
    // CTLR, PMR, BPR, ABPR and the four APRs.
    for (const std::uint64_t offset : {0x0, 0x4, 0x8, 0x1c, 0xd0, 0xd4, 0xd8, 0xdc})
        list.push_back({KVM_DEV_ARM_VGIC_GRP_CPU_REGS, base + offset, 0});
}

// KVM takes the groups only once it has been told which revision of itself to be.
Registers list_registers(unsigned version, std::size_t cpus) {
    Registers list = {{KVM_DEV_ARM_VGIC_GRP_DIST_REGS, implementer_register, 0},
                      {KVM_DEV_ARM_VGIC_GRP_DIST_REGS, control_register, 0}};
    for (const Row row :
         {groups, triggers, priorities, version == 3 ? v3_routes : v2_targets, enabled, pending, active})
        add_row(list, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, 0, row, private_interrupts, virtio_limit);
    for (std::size_t cpu = 0; cpu < cpus; ++cpu) version == 3 ? add_v3_cpu(list, cpu) : add_v2_cpu(list, cpu);
    return list;
}

// A narrower value is the low half.
kvm_device_attr request_for(std::uint64_t group, std::uint64_t attribute, std::uint64_t& value) {
    return {.group = static_cast<std::uint32_t>(group),
            .attr = attribute,
            .addr = reinterpret_cast<std::uintptr_t>(&value)};
}

}  // namespace

Gic::Gic(const Fd& vm, unsigned cpus) {
    kvm_create_device request{.type = KVM_DEV_TYPE_ARM_VGIC_V3};
    if (::ioctl(vm.get(), KVM_CREATE_DEVICE, &request) < 0) {
        if (errno != ENODEV) throw SystemError(errno, "create an interrupt controller");
        if (cpus > most_cpus_of_v2)
            fail("this host's GICv2 allows {} vCPUs, not {}: set maxCpus", most_cpus_of_v2, cpus);
        version_ = 2;
        request.type = KVM_DEV_TYPE_ARM_VGIC_V2;
        control(vm, KVM_CREATE_DEVICE, &request, "create an interrupt controller");
    }
    device_ = Fd(static_cast<int>(request.fd));
}

void Gic::initialize() const {
    if (version_ == 3) {
        set(KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, distributor_address);
        set(KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST, redistributors_address);
    } else {
        set(KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V2_ADDR_TYPE_DIST, distributor_address);
        set(KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V2_ADDR_TYPE_CPU, cpu_interface_address);
    }
    set(KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, least_interrupts);
    set(KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, 0);
}

void Gic::set(std::uint64_t group, std::uint64_t attribute, std::uint64_t value) const {
    const kvm_device_attr request = request_for(group, attribute, value);
    if (::ioctl(device_.get(), KVM_SET_DEVICE_ATTR, &request) < 0)
        throw SystemError(errno, "set the interrupt controller's attribute",
                          format("{}:{:#x}", group, attribute));
}

GicState Gic::capture(std::size_t cpus_in_use) const {
    GicState state{version_, {}};
    for (GicState::Register one : list_registers(version_, cpus_in_use)) {
        const kvm_device_attr request = request_for(one.group, one.attribute, one.value);
        const int result = ::ioctl(device_.get(), KVM_GET_DEVICE_ATTR, &request);
        if (result < 0 && errno == EINVAL && one.group == KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS) continue;
        check(result, "read the interrupt controller");
        state.registers.push_back(one);
    }
    return state;
}

void Gic::restore(const GicState& state) const {
    if (state.version != version_) fail("it has a GICv{}, and this host a GICv{}", state.version, version_);
    for (const auto& [group, attribute, value] : state.registers) set(group, attribute, value);
}

}  // namespace runcell::vmm::kvm::arm64
