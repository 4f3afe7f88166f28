#include "executor/vm/monitor/devices.h"

#include "protocol/network.h"
#include "sandbox/confinement.h"

namespace runcell::executor::vm {

static_assert(virtio::VsockDevice::ready_port == protocol::ready_port);
static_assert(virtio::VsockDevice::call_port == protocol::call_port);

Devices::Devices(EventLoop& loop, Fd own_descriptors, std::size_t descriptor_budget)
    : files(std::move(own_descriptors), descriptor_budget),
      file_device(fuse, sandbox::confine_file_thread),
      vsock(loop),
      net(loop) {
    file_device.before_input = vsock.before_input = net.before_input = [this] { files.changes()->publish(); };
}

vmm::MachineConfig Devices::in_machine(const VmSettings& settings, const VmSize& size,
                                       std::function<void(const std::string& reason)> on_stop) {
    return {.kernel = settings.kernel,
            .initrd = settings.initrd,
            .memory_bytes = size.ram_bytes(),
            .cpus = size.cpus,
            .grows = size.grows,
            .devices = {&file_device, &vsock, &net},
            .confine_vcpu_thread = sandbox::confine_vcpu_thread,
            .on_stop = std::move(on_stop)};
}

std::string describe_fault(const std::string& reason, vmm::Machine& machine) {
    const std::string tail(trim(machine.console_tail()));
    return tail.empty() ? reason + "; its console is empty"
                        : format("{}; its console ends: {}", reason, tail);
}

}  // namespace runcell::executor::vm
