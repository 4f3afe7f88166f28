#pragma once

#include <cstdint>
#include <map>

#include "fs/inode_numbers.h"

namespace runcell::fs {

// Numbers the host's file systems for the guest, from 1, so that a file is the same one through
// whichever mount it is seen, and the host's own device numbers stay behind.
class DeviceNumbers {
public:
    std::uint16_t number_of(dev_t device);
    InodeNumbers& inodes_of(dev_t device) { return inodes_[number_of(device)]; }

    // For restoring, unless the device has a number already. Devices that get the same one share it.
    void suggest(dev_t device, std::uint16_t number);

private:
    std::map<dev_t, std::uint16_t> numbers_;
    std::map<std::uint16_t, InodeNumbers> inodes_;
    std::uint16_t last_ = 0;
};

}  // namespace runcell::fs
