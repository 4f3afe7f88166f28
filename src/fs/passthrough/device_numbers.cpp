#include "fs/passthrough/device_numbers.h"

#include <algorithm>

#include "fs/file_system.h"

namespace runcell::fs {

std::uint16_t DeviceNumbers::number_of(dev_t device) {
    if (const auto known = numbers_.find(device); known != numbers_.end()) return known->second;
    if (last_ == UINT16_MAX) refuse(EOVERFLOW);
    return numbers_[device] = ++last_;
}

void DeviceNumbers::suggest(dev_t device, std::uint16_t number) {
    last_ = std::max(last_, number);
    numbers_.try_emplace(device, number);
}

}  // namespace runcell::fs
