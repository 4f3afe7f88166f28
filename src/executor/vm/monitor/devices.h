// The devices of a VM. Every VM has the same ones, so that any container can start from a template.
#pragma once

#include "executor/vm/plan/sizing.h"
#include "executor/vm/vm_settings.h"
#include "fs/fuse/server.h"
#include "fs/passthrough/passthrough.h"
#include "virtio/fs_device.h"
#include "virtio/net_device.h"
#include "virtio/vsock_device.h"
#include "vmm/machine.h"

namespace runcell::executor::vm {

struct Devices {
    Devices(EventLoop& loop, Fd own_descriptors, std::size_t descriptor_budget);

    vmm::MachineConfig in_machine(const VmSettings& settings, const VmSize& size,
                                  std::function<void(const std::string& reason)> on_stop);

    fs::Passthrough files;
    fs::FuseServer fuse{files};
    virtio::FsDevice file_device;
    virtio::VsockDevice vsock;
    virtio::NetDevice net;
};

// Why a guest ended, with its last words.
std::string describe_fault(const std::string& reason, vmm::Machine& machine);

}  // namespace runcell::executor::vm
