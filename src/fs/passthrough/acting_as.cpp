#include "fs/passthrough/acting_as.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "fs/file_system.h"

namespace runcell::fs {
namespace {

// These calls report no failure, only the id that held before, so it takes a second one to know.
bool take_id(long call, std::uint32_t id) {
    ::syscall(call, id);
    return static_cast<std::uint32_t>(::syscall(call, id)) == id;
}

}  // namespace

ActingAs::ActingAs(Ids own, Ids wanted) : own_(own), wanted_(wanted) {
    if ((wanted.gid == own.gid || take_id(SYS_setfsgid, wanted.gid)) &&
        (wanted.uid == own.uid || switch_user())) {
        return;
    }
    restore();
    refuse(EPERM);
}

// Leaving user 0 drops the capabilities that concern files, so they are raised again.
bool ActingAs::switch_user() const {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3]{};
    return ::syscall(SYS_capget, &header, sets) == 0 && take_id(SYS_setfsuid, wanted_.uid) &&
           ::syscall(SYS_capset, &header, sets) == 0;
}

void ActingAs::restore() const {
    if (wanted_.uid != own_.uid) ::syscall(SYS_setfsuid, own_.uid);
    if (wanted_.gid != own_.gid) ::syscall(SYS_setfsgid, own_.gid);
}

}  // namespace runcell::fs
