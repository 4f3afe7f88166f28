#pragma once

#include <cstdint>
#include <vector>

#include "base/archive.h"

namespace runcell::fs {

// The most that a container's processes could be. A guest kernel can claim any user, so what it does
// to ownership and privilege is held to this.
struct Authority {
    std::vector<std::uint32_t> uids, gids;  // Those that its processes start with.
    std::uint64_t capabilities = 0;         // Those that they could ever hold; bit n is capability n.
    // Containers that have the same mount read-only. They can still use its sockets and FIFOs.
    std::vector<Authority> readers;

    void persist(Archive& archive) { archive(uids, gids, capabilities); }

    bool operator==(const Authority&) const = default;

    void widen(const Authority& other);

    bool has(unsigned capability) const { return (capabilities >> capability & 1) != 0; }
    bool can_be_user(std::uint32_t uid) const;
    bool can_be_in_group(std::uint32_t gid) const;
    const Authority* for_caller(std::uint32_t uid, std::uint32_t gid) const;  // This, a reader, or null.
    bool can_act_as_owner(std::uint32_t uid) const;
    bool can_keep_set_gid(std::uint32_t gid) const;
};

}  // namespace runcell::fs
