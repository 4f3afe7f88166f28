// The devices that run on the event loop, each behind its MMIO registers, and a little RAM.
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <sys/socket.h>

#include <list>

#include "base/socket.h"
#include "virtio/balloon_device.h"
#include "virtio/net_device.h"
#include "virtio/vsock_device.h"
#include "vmm/kvm/mmio_transport.h"

namespace runcell::fuzz {

class Board {
public:
    static constexpr unsigned device_count = 3, queue_count = 3, queue_size = 8;
    static constexpr unsigned ram_size = 0x4000;

    // Where `start` puts the parts of each queue.
    static unsigned descriptors(unsigned device, unsigned queue) {
        return (device * queue_count + queue) * 0x100;
    }
    static constexpr unsigned to_available = 0x80, to_used = 0xa0;

    Board() {
        int ends[2];
        check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), "make a wire");
        wire = Fd(ends[0]);
        net_.attach(1, Fd(ends[1]), virtio::NetDevice::Framing::offloaded);
        for (virtio::Device* device : std::array<virtio::Device*, device_count>{&net_, &vsock_, &balloon_})
            transports_.emplace_back(
                *device, memory_, pages_.emplace_back(0x200), [] {}, [](const std::string&) {});
    }

    vmm::kvm::MmioTransport& transport(unsigned device) { return *std::next(transports_.begin(), device); }

    void write(unsigned device, std::uint64_t offset, std::uint32_t value, std::size_t size = 4) {
        if (transport(device).write(offset, std::as_bytes(std::span(&value, 1)).first(size)))
            transport(device).settle();
    }

    // As a sound driver would.
    void start(unsigned device) {
        write(device, VIRTIO_MMIO_STATUS, 0);
        for (const unsigned half : {0, 1}) {
            write(device, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
            write(device, VIRTIO_MMIO_DRIVER_FEATURES, virtio::feature::rings >> 32 * half & UINT32_MAX);
        }
        write(device, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
        for (unsigned queue = 0; queue < queue_count; ++queue) {
            write(device, VIRTIO_MMIO_QUEUE_SEL, queue);
            write(device, VIRTIO_MMIO_QUEUE_NUM, queue_size);
            write(device, VIRTIO_MMIO_QUEUE_DESC_LOW, descriptors(device, queue));
            write(device, VIRTIO_MMIO_QUEUE_AVAIL_LOW, descriptors(device, queue) + to_available);
            write(device, VIRTIO_MMIO_QUEUE_USED_LOW, descriptors(device, queue) + to_used);
            write(device, VIRTIO_MMIO_QUEUE_READY, 1);
        }
        write(device, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
    }

    void run() {
        for (int turns = 0; turns < 4 && loop_.run_once(std::chrono::milliseconds(0));) ++turns;
    }

    void persist(Archive& archive) {
        for (vmm::kvm::MmioTransport& one : transports_) archive(one);
    }

    std::vector<std::byte> ram{ram_size};  // On the heap, where a step outside is noticed.
    Fd wire;                               // The far end of the network's port.

private:
    const virtio::GuestMemory memory_{{{0, ram}}};
    EventLoop loop_;
    virtio::NetDevice net_{loop_};
    virtio::VsockDevice vsock_{loop_};
    virtio::BalloonDevice balloon_{loop_};
    std::list<std::vector<std::byte>> pages_;
    std::list<vmm::kvm::MmioTransport> transports_;
};

}  // namespace runcell::fuzz
