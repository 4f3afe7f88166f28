#include "vmm/kvm/arch.h"

#include <linux/virtio_mmio.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <optional>

#include "vmm/kvm/arm64/cpu_state.h"
#include "vmm/kvm/arm64/device_tree.h"
#include "vmm/kvm/arm64/gic.h"
#include "vmm/kvm/arm64/host_models.h"
#include "vmm/kvm/arm64/kernel_image.h"
#include "vmm/kvm/arm64/layout.h"
#include "vmm/kvm/boot_files.h"
#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm::arch {
namespace {

std::uint64_t counter_frequency() {
    std::uint64_t hertz = 0;  // NOLINT(misc-const-correctness): the instruction writes it.
    asm("mrs %0, cntfrq_el0" : "=r"(hertz));
    return hertz;
}

// As much of a PL011 as the early console uses. Its flags read as zero, which says that it has room.
void serve_console(kvm_run& run, ConsoleTail& console) {
    const auto character = static_cast<char>(run.mmio.data[0]);
    if (run.mmio.is_write == 0) {
        std::ranges::fill(run.mmio.data, 0);
    } else if (run.mmio.phys_addr == arm64::console_address && character != '\r') {
        console.append({&character, 1});
    }
}

}  // namespace

std::span<const Capability> required_capabilities() {
    static constexpr Capability all[] = {
        {KVM_CAP_IOEVENTFD, "KVM_CAP_IOEVENTFD"},
        {KVM_CAP_IMMEDIATE_EXIT, "KVM_CAP_IMMEDIATE_EXIT"},
        {KVM_CAP_ARM_PSCI_0_2, "KVM_CAP_ARM_PSCI_0_2"},
        {KVM_CAP_ARM_VM_IPA_SIZE, "KVM_CAP_ARM_VM_IPA_SIZE"},
    };
    return all;
}

// KVM is built in, and appears if the kernel was started at EL2. A program can see no other sign.
bool host_has_virtualization() {
    return ::access("/sys/class/misc/kvm", F_OK) == 0 || ::access("/dev/kvm", F_OK) == 0;
}

const std::string_view lack_of_virtualization =
    "this kernel has no KVM, or was not started at EL2: enable virtualization in the firmware (in a VM, "
    "nested virtualization), or use --accel software";
const std::string_view lack_of_driver = "make it, as character device 10:232";

// KVM cannot scale the counter. It checks the features itself, as the registers that list them are restored.
std::string describe_processor(const Fd& /*kvm*/) {
    return format("arm64, with a counter of {} Hz", counter_frequency());
}

void check_processor(const Fd& kvm, const std::string& description) {
    if (!description.starts_with("arm64")) fail("it was made on x86-64, and this is arm64");
    if (const std::string own = describe_processor(kvm); own != description)
        fail("it was made on {}, and this is {}", description, own);
}

// They are among a vCPU's registers.
std::string describe_mitigations(const Fd& /*kvm*/) {
    return {};
}

std::uint64_t checksum(std::span<const std::byte> bytes) {
    return XXH3_64bits(bytes.data(), bytes.size());
}

bool kernel_can_grow(const Fd& kernel) {
    return arm64::has_growth_note(kernel);
}

const std::string_view kernel_arguments = " earlycon=pl011,mmio32,0x9000000 swiotlb=noforce";
const std::string_view growth_arguments = " growing_memory.hole_end=0x40000000";

const Emulation emulation{
    .program = "qemu-system-aarch64",
    .package = "qemu-system-arm",
    .machine = "virt,gic-version=3,its=off,acpi=off",
    .cpu = "neoverse-n1,pmu=off",
    .memory_lost = 128 << 20,
};

std::string emulated_kernel_arguments() {
    return {};
}

// More than 40 bits would add a level to the tables that every miss walks.
Fd create_vm(const Fd& kvm, const virtio::GuestMemory& memory) {
    const int bits = std::min(capability(kvm, KVM_CAP_ARM_VM_IPA_SIZE), 40);
    const std::uint64_t room = (std::uint64_t{1} << bits) - arm64::ram_address;
    if (memory.regions().front().bytes.size() > room)
        fail("this host's guests can address {} GiB of memory: set maxMemoryMiB below that", room >> 30);
    return Fd(control(kvm, KVM_CREATE_VM, KVM_VM_TYPE_ARM_IPA_SIZE(bits), "create a VM"));
}

void check_memory_size(std::uint64_t size) {
    constexpr std::uint64_t most = 1000ULL << 30;
    if (size < huge_page_size || size > most || size % page_size != 0)
        fail("a machine's memory is {} MiB to {} GiB in whole pages, not {} bytes", huge_page_size >> 20,
             most >> 30, size);
}

virtio::GuestMemory place_memory(std::span<std::byte> ram) {
    return virtio::GuestMemory({{arm64::ram_address, ram}});
}

const VirtioLayout virtio_layout{arm64::virtio_address,
                                 KVM_ARM_IRQ_TYPE_SPI << KVM_ARM_IRQ_TYPE_SHIFT | arm64::private_interrupts,
                                 arm64::virtio_limit};

// Each read is an exit. A guest reads registers past the caches, where it might not see what we have written.
void expose_registers(Vm& /*vm*/, std::span<std::byte> /*pages*/) {}

void forward_kicks(Vm& vm, std::size_t index, const std::vector<Fd>& kicks, std::span<std::byte> /*page*/) {
    for (std::uint32_t queue = 0; queue < kicks.size(); ++queue)
        vm.signal_on_write(kicks[queue], Vm::Space::memory,
                           virtio_layout.address_of(index) + VIRTIO_MMIO_QUEUE_NOTIFY, queue);
}

const std::uint64_t growth_doorbell_address = arm64::growth_doorbell_address;

struct Platform::State {
    Vm& vm;
    const virtio::GuestMemory& memory;
    ConsoleTail& console;
    std::optional<arm64::Gic> gic;
};

Platform::Platform(const Fd& /*kvm*/, Vm& vm, const virtio::GuestMemory& memory, ConsoleTail& console)
    : state_(new State{vm, memory, console, {}}) {}

Platform::~Platform() = default;

void Platform::create_interrupt_controllers() {
    Vm& vm = state_->vm;
    const arm64::Gic& gic = state_->gic.emplace(vm.fd(), vm.most_cpus());
    const std::deque<Vcpu>& vcpus = vm.prepare_vcpus();
    for (const Vcpu& vcpu : vcpus) arm64::initialize_vcpu(vm.fd(), vcpu.fd, &vcpu == &vcpus.front());
    gic.initialize();
}

void Platform::boot(const Fd& /*kvm*/, const virtio::GuestMemory& memory, const MachineConfig& config,
                    const std::string& arguments, std::size_t devices) {
    const std::span<std::byte> ram = memory.regions().front().bytes;
    const Extent kernel = within("load kernel " + config.kernel,
                                 [&] { return arm64::load_kernel_image(open_firmware(config.kernel), ram); });
    const Extent initrd =
        config.initrd.empty() ? Extent{kernel.end(), 0} : load_initrd(config.initrd, kernel.end(), ram);

    const std::string all = arguments + arm64::name_host_models();
    constexpr std::size_t longest_arguments = 2047, largest_tree = 2 << 20;  // Linux reads no more of either.
    if (all.size() > longest_arguments) fail("the kernel's arguments are too long");
    const std::uint64_t tree = round_up(initrd.end(), page_size);
    arm64::write_device_tree({ram.size(), config.cpus, state_->gic->version(), devices, all, initrd},
                             ram.subspan(tree, std::min(ram.size() - tree, largest_tree)));
    arm64::jump_to(state_->vm.add_vcpu().fd, arm64::ram_address + kernel.offset, arm64::ram_address + tree);
}

void Platform::add_vcpu() {
    state_->vm.add_vcpu();
}

bool Platform::handle_exit(kvm_run& run) {
    constexpr std::uint64_t console_size = 0x1000;
    if (run.exit_reason != KVM_EXIT_MMIO || run.mmio.phys_addr - arm64::console_address >= console_size)
        return false;
    serve_console(run, state_->console);
    return true;
}

bool Platform::is_idle(const Vcpu& paused) const {
    return arm64::is_idle(paused.fd, state_->memory);
}

void Platform::save(Archive& archive) {
    std::vector<arm64::CpuState> cpus;
    cpus.reserve(state_->vm.vcpus().size());
    for (const Vcpu& vcpu : state_->vm.vcpus()) cpus.push_back(arm64::CpuState::capture(vcpu.fd));
    arm64::GicState gic = state_->gic->capture(cpus.size());
    archive(cpus, gic);
}

void Platform::restore(Archive& archive) {
    std::vector<arm64::CpuState> cpus;
    arm64::GicState gic;
    archive(cpus, gic);
    archive.expect_end();

    if (cpus.empty()) fail("it has no vCPU");
    for (const arm64::CpuState& cpu : cpus) cpu.restore(state_->vm.add_vcpu().fd);
    state_->gic->restore(gic);
}

}  // namespace runcell::vmm::kvm::arch
