#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>

namespace runcell::fs {

// Folds the device into the inode number, for where the guest sees one device and the host has
// several. The first device's numbers stay as they are, and one that fits in 32 bits still does.
class InodeNumbers {
public:
    std::uint64_t translate(dev_t device, std::uint64_t inode);

    // From now on the file has the number `wanted`, and whichever had that has the file's.
    void renumber(dev_t device, std::uint64_t inode, std::uint64_t wanted);

private:
    std::uint64_t fold(dev_t device, std::uint64_t inode);
    std::uint64_t narrow(std::uint64_t number);

    std::map<std::pair<dev_t, std::uint16_t>, std::uint16_t> prefixes_;
    std::map<std::uint64_t, std::uint64_t> shown_, folded_;  // Each is the other's inverse.
    std::map<std::uint64_t, std::uint64_t> blocks_;          // Its own inverse.
};

}  // namespace runcell::fs
