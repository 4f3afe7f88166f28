#pragma once

#include <memory>
#include <vector>

#include "base/fd.h"
#include "virtio/guest_memory.h"
#include "vmm/qemu/vhost_user_message.h"

namespace runcell::vmm::qemu {

// The guest's RAM, mapped from the files that QEMU sent. QEMU can do nothing later to make an access fault.
class SharedMemory {
public:
    SharedMemory() = default;
    SharedMemory(std::vector<vhost_user::Region> regions, const std::vector<Fd>& files,
                 std::uint64_t size_limit);

    const virtio::GuestMemory& guest() const { return guest_; }
    std::uint64_t guest_address(std::uint64_t qemu_address) const;

private:
    struct Unmap {
        std::size_t size;
        void operator()(std::byte* start) const;
    };

    std::vector<vhost_user::Region> regions_;
    std::vector<std::unique_ptr<std::byte, Unmap>> mappings_;
    virtio::GuestMemory guest_;
};

}  // namespace runcell::vmm::qemu
