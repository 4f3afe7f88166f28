#include "fs/authority.h"

#include <linux/capability.h>

#include <algorithm>

namespace runcell::fs {
namespace {

bool contains(const std::vector<std::uint32_t>& ids, std::uint32_t id) {
    return std::find(ids.begin(), ids.end(), id) != ids.end();
}

void add_missing(std::vector<std::uint32_t>& ids, const std::vector<std::uint32_t>& more) {
    for (const std::uint32_t id : more) {
        if (!contains(ids, id)) ids.push_back(id);
    }
}

}  // namespace

void Authority::widen(const Authority& other) {
    add_missing(uids, other.uids);
    add_missing(gids, other.gids);
    capabilities |= other.capabilities;
}

bool Authority::can_be_user(std::uint32_t uid) const {
    return has(CAP_SETUID) || contains(uids, uid);
}

bool Authority::can_be_in_group(std::uint32_t gid) const {
    return has(CAP_SETGID) || contains(gids, gid);
}

bool Authority::can_act_as_owner(std::uint32_t uid) const {
    return has(CAP_FOWNER) || can_be_user(uid);
}

bool Authority::can_keep_set_gid(std::uint32_t gid) const {
    return has(CAP_FSETID) || can_be_in_group(gid);
}

}  // namespace runcell::fs
