#include "vmm/qemu/command_line.h"

#include <linux/virtio_ids.h>

#include "virtio/device.h"
#include "vmm/growth.h"
#include "vmm/kernel_arguments.h"
#include "vmm/kvm/arch.h"

namespace runcell::vmm::qemu {
namespace {

using kvm::arch::emulation;

std::string guest_arguments(const MachineConfig& config) {
    std::string arguments = kernel_arguments() + kvm::arch::emulated_kernel_arguments();
    if (config.grows) arguments += format(" mem={}{}", boot_memory(config.cpus), growth_arguments());

    // QEMU does not see our devices write to guest RAM, so a page that once held one program and is then
    // read into for another would run the old translation. It does see the guest clear the page.
    return arguments + " init_on_alloc=1";
}

std::string front_end(const virtio::Description& device, std::size_t index) {
    switch (device.type) {
    case VIRTIO_ID_FS:
        return format("vhost-user-fs-device,chardev=device{},tag=runcell,num-request-queues={},queue-size={}",
                      index, device.queues - 1, device.queue_size);
    case VIRTIO_ID_VSOCK:
        return format("vhost-user-vsock-device,chardev=device{}", index);
    case VIRTIO_ID_NET:
        // No control queue: QEMU would serve it itself, and our device has nothing to control. No indirect
        // descriptors: QEMU offers 1,024 slots whatever we ask, and the guest would put 76 KiB in each.
        return format(
            "virtio-net-device,netdev=device{},ctrl_vq=off,ctrl_rx=off,ctrl_rx_extra=off,ctrl_vlan=off,"
            "ctrl_mac_addr=off,ctrl_guest_offloads=off,guest_announce=off,indirect_desc=off",
            index);
    default:
        fail("the software accelerator has no virtio device of type {}", device.type);
    }
}

}  // namespace

std::vector<std::string> command_line(const std::string& program, const MachineConfig& config,
                                      const std::vector<int>& sockets) {
    std::vector<std::string> line{program, "-nodefaults", "-no-user-config", "-no-reboot"};
    const auto add = [&](const char* option, std::string value) {
        line.emplace_back(option);
        line.push_back(std::move(value));
    };
    add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    add("-display", "none");

    add("-machine", format("{},memory-backend=ram", emulation.machine));
    add("-accel", "tcg,tb-size=128");
    add("-cpu", emulation.cpu);
    add("-smp", format("{0},sockets=1,cores={0}", config.cpus));
    add("-m", format("{}B", config.memory_bytes));
    add("-object", format("memory-backend-memfd,id=ram,size={},share=on,seal=on", config.memory_bytes));

    add("-kernel", format("/{}", kernel_name));
    if (!config.initrd.empty()) add("-initrd", format("/{}", initrd_name));
    add("-append", guest_arguments(config));

    add("-chardev", "stdio,id=console,signal=off");
    add("-serial", "chardev:console");
    add("-global", "virtio-mmio.force-legacy=false");
    auto socket = sockets.begin();
    for (std::size_t index = 0; index < config.devices.size(); ++index) {
        const virtio::Description device = config.devices[index]->describe();
        if (device.type == VIRTIO_ID_NET) {
            add("-chardev", format("socket,id=device{},path=/{}", index, network_socket_name));
            add("-netdev", format("vhost-user,id=device{0},chardev=device{0}", index));
        } else {
            add("-chardev", format("socket,id=device{},fd={}", index, *socket++));
        }
        add("-device", front_end(device, index));
    }
    add("-device", "virtio-balloon-device,free-page-reporting=on");
    return line;
}

}  // namespace runcell::vmm::qemu
