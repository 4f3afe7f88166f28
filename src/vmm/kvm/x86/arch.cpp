#include "vmm/kvm/arch.h"

#include <xxhash.h>

#include "vmm/growth.h"
#include "vmm/kvm/control.h"
#include "vmm/kvm/x86/avx2_checksum.h"
#include "vmm/kvm/x86/boot.h"
#include "vmm/kvm/x86/chipset.h"
#include "vmm/kvm/x86/cpu_state.h"
#include "vmm/kvm/x86/cpuid.h"
#include "vmm/kvm/x86/kernel_image.h"
#include "vmm/kvm/x86/layout.h"
#include "vmm/kvm/x86/msrs.h"
#include "vmm/kvm/x86/ports.h"

namespace runcell::vmm::kvm::arch {
namespace {

// One vCPU's, since KVM's own list varies with the host CPU that asks for it.
x86::Cpuid offered_cpuid(const Fd& kvm) {
    return x86::guest_cpuid(x86::supported_cpuid(kvm), 0, 1);
}

}  // namespace

// Every KVM that has these has the older ones that we use too.
std::span<const Capability> required_capabilities() {
    static constexpr Capability all[] = {
        {KVM_CAP_IOEVENTFD, "KVM_CAP_IOEVENTFD"},
        {KVM_CAP_READONLY_MEM, "KVM_CAP_READONLY_MEM"},
        {KVM_CAP_IMMEDIATE_EXIT, "KVM_CAP_IMMEDIATE_EXIT"},
        {KVM_CAP_TSC_DEADLINE_TIMER, "KVM_CAP_TSC_DEADLINE_TIMER"},
        {KVM_CAP_XSAVE, "KVM_CAP_XSAVE"},
        {KVM_CAP_XCRS, "KVM_CAP_XCRS"},
    };
    return all;
}

bool host_has_virtualization() {
    return x86::host_has_vmx_or_svm();
}

std::string describe_processor(const Fd& kvm) {
    return encode(offered_cpuid(kvm));
}

void check_processor(const Fd& kvm, const std::string& description) {
    x86::check_covers(offered_cpuid(kvm), decode<x86::Cpuid>(description));
}

std::string describe_mitigations(const Fd& kvm) {
    return encode(x86::feature_msrs(kvm));
}

std::uint64_t checksum(std::span<const std::byte> bytes) {
    if (x86::host_has_avx2()) return x86::checksum_with_avx2(bytes.data(), bytes.size());
    return XXH3_64bits(bytes.data(), bytes.size());
}

bool kernel_can_grow(const Fd& kernel) {
    return x86::has_growth_note(kernel);
}

void check_cpu_count(unsigned cpus) {
    if (cpus == 0 || cpus > most_cpus) fail("a machine has 1 to {} vCPUs, not {}", most_cpus, cpus);
}

void check_memory_size(std::uint64_t size) {
    x86::check_memory_size(size);
}

virtio::GuestMemory place_memory(std::span<std::byte> ram) {
    return x86::place_memory(ram);
}

void create_interrupt_controllers(const Fd& vm) {
    x86::create_chipset(vm);
}

const VirtioLayout virtio_layout{x86::virtio_address, x86::first_virtio_line, x86::first_doorbell_port,
                                 x86::virtio_limit};

const std::uint64_t growth_doorbell_address = x86::growth_doorbell_address;

struct Platform::State {
    Vm& vm;
    const virtio::GuestMemory& memory;
    const std::vector<std::uint32_t> msr_indexes;
    x86::Ports ports;
    x86::Cpuid cpuid;  // What each vCPU's is made from.
};

Platform::Platform(const Fd& kvm, Vm& vm, const virtio::GuestMemory& memory, ConsoleTail& console)
    : state_(new State{vm, memory, x86::saved_msr_indexes(kvm), x86::Ports(console)}) {}

Platform::~Platform() = default;

void Platform::boot(const Fd& kvm, const virtio::GuestMemory& memory, const MachineConfig& config,
                    const std::string& arguments) {
    state_->cpuid = x86::supported_cpuid(kvm);
    x86::check_addressable(state_->cpuid, state_->memory);
    const x86::EntryPoint entry = x86::load_linux(
        memory,
        {.kernel = config.kernel, .initrd = config.initrd, .arguments = arguments, .cpus = config.cpus});
    add_vcpu();
    x86::jump_to(state_->vm.vcpus().front().fd, entry);
}

void Platform::add_vcpu() {
    Vm& vm = state_->vm;
    const auto index = static_cast<unsigned>(vm.vcpus().size());
    x86::power_on(vm.add_vcpu().fd, x86::guest_cpuid(state_->cpuid, index, vm.most_cpus()));
}

void Platform::handle_io(kvm_run& run) {
    state_->ports.handle(run);
}

void Platform::save(Archive& archive) {
    const Vm& vm = state_->vm;
    std::vector<x86::CpuState> cpus;
    cpus.reserve(vm.vcpus().size());
    for (const Vcpu& vcpu : vm.vcpus())
        cpus.push_back(x86::CpuState::capture(vm.fd(), vcpu.fd, state_->msr_indexes));
    x86::ChipsetState chipset = x86::ChipsetState::capture(vm.fd());
    archive(state_->ports, cpus, chipset);
}

void Platform::restore(Archive& archive) {
    std::vector<x86::CpuState> cpus;
    x86::ChipsetState chipset;
    archive(state_->ports, cpus, chipset);
    archive.expect_end();

    Vm& vm = state_->vm;
    if (cpus.empty()) fail("it has no vCPU");
    state_->cpuid = cpus.front().cpuid();
    x86::check_addressable(state_->cpuid, state_->memory);
    while (vm.vcpus().size() < cpus.size()) vm.add_vcpu();
    // KVM would start a later vCPU on a clock of its own, at this host's frequency.
    if (!cpus.front().has_frequency_of(vm.vcpus().front().fd)) {
        while (vm.vcpus().size() < vm.most_cpus()) add_vcpu();
    }
    for (std::size_t index = 0; index < vm.vcpus().size(); ++index) {
        const Fd& vcpu = vm.vcpus()[index].fd;
        index < cpus.size() ? cpus[index].restore(vm.fd(), vcpu) : cpus.front().restore_clock(vcpu);
    }
    chipset.restore(vm.fd());
}

}  // namespace runcell::vmm::kvm::arch
