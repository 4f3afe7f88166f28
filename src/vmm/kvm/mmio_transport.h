// One device's virtio-mmio registers (version 2). Nothing here knows of KVM.
//
// No register changes unless the driver writes to one. So what the driver would read is kept in a page,
// which a guest may be let read without an exit.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "virtio/device.h"

namespace runcell::vmm::kvm {

class MmioTransport {
public:
    // The queues share the one interrupt. `on_broken` may run on any thread.
    MmioTransport(virtio::Device& device, const virtio::GuestMemory& memory, std::span<std::byte> page,
                  virtio::Queue::Interrupt interrupt, virtio::Queue::OnBroken on_broken);
    ~MmioTransport();

    const std::vector<Fd>& kicks() const { return kicks_; }  // One for each queue.

    void read(std::uint64_t offset, std::span<std::byte> bytes);  // On a vCPU thread.

    // On a vCPU thread. If it returns true, the guest should wait until settle has run.
    // A write that the specification does not allow is ignored.
    [[nodiscard]] bool write(std::uint64_t offset, std::span<const std::byte> bytes);

    // The rest are for the event loop's thread.

    // Activates or deactivates the device, to match the registers.
    void settle();

    void rest(bool resting);  // As Device::rest.

    // The device's state too. After loading, the next settle activates it.
    void persist(Archive& archive);
    static std::uint32_t next_type_in(Archive archive);  // Of the device whose saved state comes next.

private:
    struct QueueRegisters {
        virtio::QueueState state;
        bool ready = false;

        void persist(Archive& archive) { archive(state, ready); }
    };

    struct Registers {
        std::uint32_t status = 0;
        std::uint32_t device_features_select = 0;
        std::uint32_t driver_features_select = 0;
        std::uint32_t queue_select = 0;
        std::uint64_t driver_features = 0;
        std::vector<QueueRegisters> queues;

        void persist(Archive& archive) {
            archive(status, device_features_select, driver_features_select, queue_select, driver_features,
                    queues);
        }
    };

    void write_register(std::uint64_t offset, std::uint32_t value);
    void write_queue_register(std::uint64_t offset, std::uint32_t value);
    void write_config(std::uint64_t offset, std::span<const std::byte> bytes);
    void write_status(std::uint32_t status);
    void reset_registers();
    void publish();

    std::uint64_t offered_features() const;
    bool features_are_acceptable() const;
    bool driver_is_ready() const;
    void activate();
    void deactivate();

    virtio::Device& device_;
    const virtio::Description description_;
    const virtio::GuestMemory& memory_;
    const std::span<std::byte> page_;
    const virtio::Queue::Interrupt interrupt_;
    const virtio::Queue::OnBroken on_broken_;
    std::vector<Fd> kicks_;

    std::mutex mutex_;
    Registers registers_;
    std::vector<std::unique_ptr<virtio::Queue>> queues_;
    bool active_ = false;
    bool reset_while_active_ = false;
};

}  // namespace runcell::vmm::kvm
