#include "fs/authority.h"

#include <linux/capability.h>

#include <algorithm>

namespace runcell::fs {
namespace {

template <class T>
bool contains(const std::vector<T>& known, const T& one) {
    return std::find(known.begin(), known.end(), one) != known.end();
}

template <class T>
void add_missing(std::vector<T>& known, const std::vector<T>& more) {
    for (const T& one : more) {
        if (!contains(known, one)) known.push_back(one);
    }
}

}  // namespace

void Authority::widen(const Authority& other) {
    add_missing(uids, other.uids);
    add_missing(gids, other.gids);
    capabilities |= other.capabilities;
    add_missing(readers, other.readers);
}

bool Authority::can_be_user(std::uint32_t uid) const {
    return has(CAP_SETUID) || contains(uids, uid);
}

bool Authority::can_be_in_group(std::uint32_t gid) const {
    return has(CAP_SETGID) || contains(gids, gid);
}

const Authority* Authority::for_caller(std::uint32_t uid, std::uint32_t gid) const {
    if (can_be_user(uid) && can_be_in_group(gid)) return this;
    const auto reader =
        std::ranges::find_if(readers, [&](const Authority& one) { return one.for_caller(uid, gid); });
    return reader == readers.end() ? nullptr : &*reader;
}

bool Authority::can_act_as_owner(std::uint32_t uid) const {
    return has(CAP_FOWNER) || can_be_user(uid);
}

bool Authority::can_keep_set_gid(std::uint32_t gid) const {
    return has(CAP_FSETID) || can_be_in_group(gid);
}

}  // namespace runcell::fs
