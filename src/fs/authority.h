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

    void persist(Archive& archive) { archive(uids, gids, capabilities); }

    void widen(const Authority& other);

    bool has(unsigned capability) const { return (capabilities >> capability & 1) != 0; }
    bool can_be_user(std::uint32_t uid) const;
    bool can_be_in_group(std::uint32_t gid) const;
    bool can_act_as_owner(std::uint32_t uid) const;
    bool can_keep_set_gid(std::uint32_t gid) const;
};

}  // namespace runcell::fs
