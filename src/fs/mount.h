// What the nodes of one export, and of one mount within it, have in common.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <memory>

#include "fs/authority.h"
#include "fs/descriptor_budget.h"

namespace runcell::fs {

struct Export {
    Descriptor root;
    Authority authority;
    bool cached;  // Its own mount only: those below it never are.
    std::uint64_t nodes_made = 0;
    // In a mount whose top is one of these folders, by device and inode, it replaces the authority above.
    std::map<std::pair<dev_t, std::uint64_t>, Authority> shared_folders;
    unsigned calls_in_progress = 0;  // Those that use its descriptors without holding the lock.
};

// Folds the device into the inode number, for where the guest sees one device and the host has
// several. The first device's numbers stay as they are.
class InodeNumbers {
public:
    std::uint64_t translate(dev_t device, std::uint64_t inode);

    // From now on the file has the number `wanted`, and whichever had that has the file's.
    void renumber(dev_t device, std::uint64_t inode, std::uint64_t wanted);

private:
    std::uint64_t fold(dev_t device, std::uint64_t inode);

    std::map<std::pair<dev_t, std::uint16_t>, std::uint16_t> prefixes_;
    std::map<std::uint64_t, std::uint64_t> shown_, folded_;  // Each is the other's inverse.
};

enum class Backing {
    local,
    overlay,
    other,   // Perhaps across a network, where a failed write is reported only by close.
    sealed,  // A window on the host's kernel, such as proc. It shows as empty and is never entered.
};

Backing backing_of(const Fd& file);
long restrictions_of(const Fd& mount);  // As Attributes has them.

struct Mount {
    std::shared_ptr<Export> tree;  // Null for the folder that holds the exports.
    Backing backing = Backing::sealed;
    bool cached = false;
    std::shared_ptr<InodeNumbers> numbers;  // One for each mounted folder.
    long restrictions = 0;
};

}  // namespace runcell::fs
