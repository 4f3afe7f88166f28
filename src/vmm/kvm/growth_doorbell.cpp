#include "vmm/kvm/growth_doorbell.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/units.h"
#include "vmm/kvm/mapping.h"

namespace runcell::vmm::kvm {
namespace {

constexpr std::uint64_t cpus_register = 0, memory_mib_register = 4;

}  // namespace

std::string GrowthDoorbell::kernel_arguments() const {
    return format(" growth.doorbell={:#x}", address_);
}

bool GrowthDoorbell::write(std::uint64_t address, std::span<const std::byte> bytes) {
    const std::uint64_t offset = address - address_;
    std::uint32_t total = 0;
    if ((offset != cpus_register && offset != memory_mib_register) || bytes.size() != sizeof total)
        return false;
    std::memcpy(&total, bytes.data(), sizeof total);

    const std::lock_guard lock(mutex_);
    if (offset == cpus_register) {
        if (total > most_.cpus) fail("the guest asked for {} vCPUs, and may have {}", total, most_.cpus);
        wanted_.cpus = std::max(wanted_.cpus, total);
    } else {
        const std::uint64_t size = total * mebibyte;
        if (size > most_.memory_bytes || size % huge_page_size != 0)
            fail("the guest asked for {} MiB, and may have {} in steps of 2", total,
                 most_.memory_bytes / mebibyte);
        wanted_.memory_bytes = std::max(wanted_.memory_bytes, size);
    }
    return true;
}

GrowthDoorbell::Size GrowthDoorbell::wanted() const {
    const std::lock_guard lock(mutex_);
    return wanted_;
}

}  // namespace runcell::vmm::kvm
