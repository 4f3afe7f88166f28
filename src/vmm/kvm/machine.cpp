#include "vmm/kvm/machine.h"

#include <algorithm>

#include "vmm/growth.h"
#include "vmm/kernel_arguments.h"
#include "vmm/kvm/control.h"
#include "vmm/kvm/support.h"

namespace runcell::vmm::kvm {
namespace {

Mapping fresh_memory(std::uint64_t size) {
    arch::check_memory_size(size);
    return Mapping::for_guest(size);
}

std::vector<MmioBus::Offer> offer_devices(const MachineConfig& config, virtio::Device& balloon) {
    std::vector<MmioBus::Offer> offers;
    offers.reserve(config.devices.size() + 1);
    for (virtio::Device* device : config.devices) offers.push_back({device, MmioBus::Traffic::busy});
    offers.push_back({&balloon, MmioBus::Traffic::rare});
    return offers;
}

// While it lasts, no device's thread touches the guest.
class DevicesAtRest {
public:
    explicit DevicesAtRest(MmioBus& bus) : bus_(bus) { bus_.rest(true); }
    DevicesAtRest(const DevicesAtRest&) = delete;
    ~DevicesAtRest() { bus_.rest(false); }

private:
    MmioBus& bus_;
};

}  // namespace

Machine::Machine(const MachineConfig& config, EventLoop& loop)
    : Machine(config, loop, fresh_memory(config.memory_bytes),
              config.grows ? boot_memory(config.cpus) : config.memory_bytes, {}) {
    ram_.prefer_huge_pages(0, vm_.provided_memory());
    bus_.attach_all();
    std::string arguments = kernel_arguments() + config.more_arguments;
    if (config.grows) arguments += growth_arguments() + doorbell_.kernel_arguments();
    platform_.boot(kvm_, arch::place_memory(ram_.bytes().first(vm_.provided_memory())), config, arguments,
                   bus_.attached());
    while (!config.grows && vm_.vcpus().size() < config.cpus) platform_.add_vcpu();
    kvm_ = Fd();
}

Machine::Machine(const MachineConfig& config, EventLoop& loop, SavedMachine saved)
    : Machine(config, loop, std::move(saved.memory), saved.memory_size, std::move(saved.origin)) {
    within("restore a machine", [&] {
        restore(saved.state);
        if (!config.grows && vm_.vcpus().size() != config.cpus)
            fail("it has {} vCPUs, not {}", vm_.vcpus().size(), config.cpus);
    });
    bring_in(saved.expected);
    kvm_ = Fd();
}

Machine::Machine(const MachineConfig& config, EventLoop& loop, Mapping memory, std::uint64_t memory_size,
                 MemoryOrigin origin)
    : kvm_(open_kvm()),
      ram_(std::move(memory)),
      origin_(std::move(origin)),
      memory_(arch::place_memory(ram_.bytes())),
      doorbell_(arch::growth_doorbell_address, {1, memory_size}, {config.cpus, ram_.bytes().size()}),
      vm_(kvm_, memory_, memory_size, config.cpus),
      platform_(kvm_, vm_, memory_, console_),
      balloon_(loop),
      threads_(vm_.vcpus(), loop,
               {.confine = config.confine_vcpu_thread,
                .handle_exit = [this](kvm_run& run) { handle_exit(run); },
                .serve =
                    [this] {
                        bus_.settle();
                        grow();
                    },
                .on_stop = config.on_stop}),
      bus_(vm_, memory_, offer_devices(config, balloon_),
           [this](const std::string& reason) { threads_.stop(reason); }) {
    // After the bus has added its memory: from Linux 6.18, a slot that follows a device waits for
    // milliseconds.
    platform_.create_interrupt_controllers();
}

Machine::~Machine() {
    threads_.join();
}

void Machine::restore(std::string_view state) {
    Archive archive(state);
    bus_.restore(archive);
    platform_.restore(archive);
}

// A page that the guest reads and then writes would cost it up to three exits.
void Machine::bring_in(const TouchedPages& pages) {
    for (const Extent& run : pages.written) ram_.populate(run.offset, run.size);
    vm_.pre_fault(pages.all);
}

void Machine::start() {
    bus_.settle();  // Restored devices wake only now, since they may start threads.
    if (!threads_.stop_reason()) threads_.start();
}

void Machine::save(const Sink& keep) {
    const VcpuThreads::Pause pause(threads_);
    within("save the machine", [&] { save_paused(keep); });
}

bool Machine::save_if_idle(const Sink& keep) {
    const VcpuThreads::Pause pause(threads_);
    const auto is_idle = [this](const Vcpu& vcpu) { return platform_.is_idle(vcpu); };
    if (!threads_.stop_reason() && !std::ranges::all_of(vm_.vcpus(), is_idle)) return false;
    within("save the machine", [&] { save_paused(keep); });
    return true;
}

void Machine::save_paused(const Sink& keep) {
    if (const auto reason = threads_.stop_reason()) fail("it has stopped: {}", *reason);
    const DevicesAtRest rest(bus_);
    Archive archive;
    bus_.save(archive);
    platform_.save(archive);
    const std::span<const std::byte> taken = ram_.bytes().first(doorbell_.wanted().memory_bytes);
    keep(taken, find_data(taken, origin_), archive.take_bytes());
}

std::vector<int> Machine::descriptors() const {
    std::vector<int> all = {vm_.fd().get()};
    for (const Vcpu& vcpu : vm_.vcpus()) all.push_back(vcpu.fd.get());
    return all;
}

void Machine::grow() {
    const auto [cpus, memory_bytes] = doorbell_.wanted();
    if (const std::uint64_t provided = vm_.provided_memory(); provided < memory_bytes) {
        // By doubling, since each step is a slot of KVM's.
        vm_.provide_memory(std::max(memory_bytes, 2 * provided));
        ram_.prefer_huge_pages(provided, vm_.provided_memory() - provided);
    }
    while (vm_.vcpus().size() < cpus) platform_.add_vcpu();
    threads_.start();
}

void Machine::handle_exit(kvm_run& run) {
    if (platform_.handle_exit(run)) return;
    switch (run.exit_reason) {
    case KVM_EXIT_MMIO: {
        const auto data = std::as_writable_bytes(std::span(run.mmio.data)).first(run.mmio.len);
        if (run.mmio.is_write == 0) {
            bus_.read(run.mmio.phys_addr, data);
        } else if (bus_.write(run.mmio.phys_addr, data) || doorbell_.write(run.mmio.phys_addr, data)) {
            threads_.wait_until_served();
        }
        break;
    }
    case KVM_EXIT_SHUTDOWN:  // A triple fault, which is also how Linux is told to reboot.
    case KVM_EXIT_SYSTEM_EVENT:
        fail("the guest reset the machine");
    case KVM_EXIT_FAIL_ENTRY:
        fail("the CPU refused to enter the guest (reason {:#x})",
             run.fail_entry.hardware_entry_failure_reason);
    case KVM_EXIT_INTERNAL_ERROR:
        fail("KVM could not go on with the guest (internal error {})", run.internal.suberror);
    default:
        fail("a vCPU left the guest for an unexpected reason ({})", run.exit_reason);
    }
}

}  // namespace runcell::vmm::kvm
