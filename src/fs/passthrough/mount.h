// What the nodes of one export, and of one mount within it, have in common.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <memory>

#include "fs/authority.h"
#include "fs/descriptor_budget.h"
#include "fs/inode_numbers.h"
#include "fs/status.h"

namespace runcell::fs {

struct Export {
    Descriptor root;
    Authority authority;
    bool cached;  // For a second, where it cannot be watched. Its own mount only: those below it never are.
    std::uint64_t nodes_made = 0;
    // In a mount whose top is one of these folders, by device and inode, it replaces the authority above.
    std::map<std::pair<dev_t, std::uint64_t>, Authority> shared_folders;
    unsigned calls_in_progress = 0;  // Those that use its descriptors without holding the lock.
};

struct Mount {
    std::shared_ptr<Export> tree;  // Null for the folder that holds the exports.
    Backing backing = Backing::sealed;
    bool cached = false;
    std::shared_ptr<InodeNumbers> numbers;  // One for each mounted folder.
    long restrictions = 0;
    bool refuses_marks = false;
};

}  // namespace runcell::fs
