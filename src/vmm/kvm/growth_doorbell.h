// Where a guest asks for more vCPUs or memory. See firmware/patches/growth-base.patch.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>

namespace runcell::vmm::kvm {

class GrowthDoorbell {
public:
    struct Size {
        unsigned cpus = 0;
        std::uint64_t memory_bytes = 0;
    };

    GrowthDoorbell(std::uint64_t address, Size first, Size most)
        : address_(address), most_(most), wanted_(first) {}

    std::string kernel_arguments() const;  // Starts with a space.

    // From any thread. False if the write is not for us. Throws if it asks for more than the most.
    [[nodiscard]] bool write(std::uint64_t address, std::span<const std::byte> bytes);

    Size wanted() const;  // It never falls.

private:
    const std::uint64_t address_;
    const Size most_;
    mutable std::mutex mutex_;
    Size wanted_;
};

}  // namespace runcell::vmm::kvm
