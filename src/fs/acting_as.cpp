#include "fs/acting_as.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "fs/file_system.h"

namespace runcell::fs {
namespace {

// These calls report no failure, only the id that held before, so it takes a second one to know.
std::uint32_t exchange_id(long call, std::uint32_t id) {
    return static_cast<std::uint32_t>(::syscall(call, id));
}

// Leaving user 0 drops those that concern files.
bool raise_capabilities() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3]{};
    if (::syscall(SYS_capget, &header, sets) != 0) return false;
    for (__user_cap_data_struct& set : sets) set.effective = set.permitted;
    return ::syscall(SYS_capset, &header, sets) == 0;
}

}  // namespace

ActingAs::ActingAs(Ids wanted, const std::vector<std::uint32_t>& groups)
    : wanted_(wanted), before_{exchange_id(SYS_setfsuid, wanted.uid), exchange_id(SYS_setfsgid, wanted.gid)} {
    const bool has_group = before_.gid == wanted.gid || exchange_id(SYS_setfsgid, wanted.gid) == wanted.gid;
    const bool has_user = before_.uid == wanted.uid ||
                          (exchange_id(SYS_setfsuid, wanted.uid) == wanted.uid && raise_capabilities());
    if (!has_group || !has_user) {
        restore();
        refuse(EPERM);
    }
    // The C library would set them for every thread.
    has_groups_ = !groups.empty() && ::syscall(SYS_setgroups, groups.size(), groups.data()) == 0;
}

void ActingAs::restore() const {
    if (has_groups_) ::syscall(SYS_setgroups, 0, nullptr);
    if (wanted_.gid != before_.gid) exchange_id(SYS_setfsgid, before_.gid);
    if (wanted_.uid == before_.uid) return;
    exchange_id(SYS_setfsuid, before_.uid);
    if (wanted_.uid == 0) raise_capabilities();
}

}  // namespace runcell::fs
