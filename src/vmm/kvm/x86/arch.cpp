#include "vmm/kvm/arch.h"

#include <xxhash.h>

#include <cstring>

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

const std::string_view lack_of_virtualization =
    "this CPU offers neither VMX nor SVM: enable virtualization in the firmware (in a VM, nested "
    "virtualization), or use --accel software";
const std::string_view lack_of_driver = "load kvm_intel or kvm_amd";

std::string describe_processor(const Fd& kvm) {
    return encode(offered_cpuid(kvm));
}

void check_processor(const Fd& kvm, const std::string& description) {
    if (description.starts_with("arm64")) fail("it was made on arm64, and this is x86-64");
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

const std::string_view kernel_arguments =
    " earlyprintk=serial,ttyS0,115200,keep reboot=t no_timer_check tsc=reliable";

const std::string_view growth_arguments =
    " noreplace-smp"  // Or the second CPU would rewrite the kernel's text, which clones share.
    " growing_memory.hole_start=0xc0000000 growing_memory.hole_end=0x100000000";

Fd create_vm(const Fd& kvm, const virtio::GuestMemory& /*memory*/) {
    return Fd(control(kvm, KVM_CREATE_VM, 0, "create a VM"));
}

void check_memory_size(std::uint64_t size) {
    x86::check_memory_size(size);
}

virtio::GuestMemory place_memory(std::span<std::byte> ram) {
    return x86::place_memory(ram);
}

const VirtioLayout virtio_layout{x86::virtio_address, x86::first_virtio_line, x86::virtio_limit};

void expose_registers(Vm& vm, std::span<std::byte> pages) {
    vm.add_read_only_memory(virtio_layout.address, pages);
}

// Through a port, which the device names in a reserved register. See firmware/patches/virtio-doorbell.patch.
void forward_kicks(Vm& vm, std::size_t index, const std::vector<Fd>& kicks, std::span<std::byte> page) {
    constexpr std::size_t doorbell_register = 0x18;
    const auto port = static_cast<std::uint16_t>(x86::first_doorbell_port + 4 * index);
    for (std::uint32_t queue = 0; queue < kicks.size(); ++queue)
        vm.signal_on_write(kicks[queue], Vm::Space::ports, port, queue);
    std::memcpy(&page[doorbell_register], &port, sizeof port);
}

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

void Platform::create_interrupt_controllers() {
    x86::create_chipset(state_->vm.fd());
}

void Platform::boot(const Fd& kvm, const virtio::GuestMemory& memory, const MachineConfig& config,
                    const std::string& arguments, std::size_t devices) {
    std::string all = arguments;
    for (std::size_t index = 0; index < devices; ++index) {
        all += format(" virtio_mmio.device={}@{:#x}:{}", VirtioLayout::stride,
                      virtio_layout.address_of(index), virtio_layout.line_of(index));
    }
    state_->cpuid = x86::supported_cpuid(kvm);
    x86::check_addressable(state_->cpuid, state_->memory);
    const x86::EntryPoint entry = x86::load_linux(
        memory, {.kernel = config.kernel, .initrd = config.initrd, .arguments = all, .cpus = config.cpus});
    add_vcpu();
    x86::jump_to(state_->vm.vcpus().front().fd, entry);
}

void Platform::add_vcpu() {
    Vm& vm = state_->vm;
    const auto index = static_cast<unsigned>(vm.vcpus().size());
    x86::power_on(vm.add_vcpu().fd, x86::guest_cpuid(state_->cpuid, index, vm.most_cpus()));
}

bool Platform::handle_exit(kvm_run& run) {
    if (run.exit_reason != KVM_EXIT_IO) return false;
    state_->ports.handle(run);
    return true;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): another processor needs the state.
bool Platform::is_idle(const Vcpu& paused) const {
    kvm_mp_state state{};
    control(paused.fd, KVM_GET_MP_STATE, &state, "ask whether a vCPU is halted");
    return state.mp_state == KVM_MP_STATE_HALTED;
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
