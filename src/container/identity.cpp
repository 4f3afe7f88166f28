#include "container/identity.h"

#include <grp.h>
#include <linux/keyctl.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "container/selinux.h"

namespace runcell::container {
namespace {

using CapabilityState = std::unique_ptr<std::remove_pointer_t<cap_t>, int (*)(void*)>;

bool contains(std::uint64_t set, cap_value_t capability) {
    return (set >> capability & 1) != 0;
}

std::uint64_t permitted_now() {
    const CapabilityState state(::cap_get_proc(), ::cap_free);
    if (!state) throw SystemError(errno, "read capabilities");
    std::uint64_t set = 0;
    for (cap_value_t capability = 0; capability < ::cap_max_bits(); ++capability) {
        cap_flag_value_t value = CAP_CLEAR;
        ::cap_get_flag(state.get(), capability, CAP_PERMITTED, &value);
        if (value == CAP_SET) set |= capability_set({capability});
    }
    return set;
}

void set_capabilities(std::uint64_t effective, std::uint64_t permitted, std::uint64_t inheritable) {
    const CapabilityState state(::cap_init(), ::cap_free);
    for (cap_value_t capability = 0; capability < ::cap_max_bits(); ++capability) {
        const auto put = [&](cap_flag_t flag, std::uint64_t set) {
            if (contains(set, capability)) ::cap_set_flag(state.get(), flag, 1, &capability, CAP_SET);
        };
        put(CAP_EFFECTIVE, effective);
        put(CAP_PERMITTED, permitted);
        put(CAP_INHERITABLE, inheritable);
    }
    check(::cap_set_proc(state.get()), "process.capabilities: unable to apply caps");
}

void limit_bounding_set(std::uint64_t kept) {
    for (cap_value_t capability = 0; capability < ::cap_max_bits(); ++capability) {
        if (!contains(kept, capability)) check(::prctl(PR_CAPBSET_DROP, capability), "drop a capability");
    }
}

void set_user(const oci::User& user) {
    const std::vector<gid_t>& groups = user.additional_gids;
    // A namespace that an ordinary user mapped forbids the call, even where it would add nothing.
    const bool adds = std::ranges::any_of(groups, [&](gid_t group) { return group != user.gid; });
    if (::setgroups(groups.size(), groups.data()) < 0 && (errno != EPERM || adds)) {
        throw SystemError(errno, "process.user.additionalGids: set them");
    }
    const auto check_id = [](int result, std::string_view kind, std::uint32_t id) {
        if (result == 0) return;
        if (errno == EINVAL) fail("process.user.{}: {} is not mapped in the user namespace", kind, id);
        throw SystemError(errno, "process.user: set", kind);
    };
    check_id(::setresgid(user.gid, user.gid, user.gid), "gid", user.gid);
    check_id(::setresuid(user.uid, user.uid, user.uid), "uid", user.uid);
}

void write_apparmor(std::string_view attribute, std::string_view command, const std::string& profile,
                    const Fd& proc) {
    if (profile.empty()) return;
    const std::string file = format("thread-self/attr/apparmor/{}", attribute);
    const bool enabled = exists(file, proc.get());
    if (!enabled && profile == "unconfined") return;
    if (!enabled) fail("process.apparmorProfile: this host does not run AppArmor");
    within("process.apparmorProfile",
           [&] { write_setting(file, format("{} {}", command, profile), proc.get()); });
}

}  // namespace

void assume_identity(const oci::User& user, const oci::Capabilities& capabilities, std::uint64_t until_exec) {
    limit_bounding_set(capabilities.bounding);
    const int dumpable = ::prctl(PR_GET_DUMPABLE);
    check(::prctl(PR_SET_KEEPCAPS, 1), "keep capabilities");
    set_user(user);
    if (dumpable == 0) check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");  // A change of user resets it.
    set_capabilities(capabilities.effective | until_exec, capabilities.permitted | until_exec,
                     capabilities.inheritable);

    // The kernel allows no other, and runc's own example config has long listed some.
    const std::uint64_t ambient = capabilities.ambient & capabilities.permitted & capabilities.inheritable;
    check(::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0), "clear ambient capabilities");
    for (cap_value_t capability = 0; capability < ::cap_max_bits(); ++capability) {
        if (contains(ambient, capability))
            check(::cap_set_ambient(capability, CAP_SET), "raise an ambient capability");
    }
}

void use_capabilities(std::uint64_t used) {
    const std::uint64_t held = permitted_now();
    set_capabilities(used & held, held, 0);
}

void keep_capabilities(std::uint64_t kept) {
    const std::uint64_t held = permitted_now();
    if (contains(held, CAP_SETPCAP)) limit_bounding_set(kept);
    set_capabilities(kept & held, kept & held, 0);
}

void forbid_new_privileges() {
    check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
}

void join_new_keyring(const std::string& container_id) {
    const std::string name = "_ses." + container_id;
    const long keyring = ::syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, name.c_str());
    if (keyring < 0 && errno == ENOSYS) return;  // No keyrings, so none to keep apart.
    check(keyring, "make a session keyring");
    // The kernel's defaults, plus its owner's right to search, by which an exec finds it again.
    constexpr std::uint32_t permissions = 0x3f1b0000;
    check(::syscall(SYS_keyctl, KEYCTL_SETPERM, keyring, permissions), "share the session keyring");
}

void label_next_exec(const oci::Process& process, const Fd& proc) {
    write_apparmor("exec", "exec", process.apparmor_profile, proc);
    selinux::label_next_exec(process.selinux_label, proc);
}

void enter_apparmor_profile(const std::string& profile, const Fd& proc) {
    write_apparmor("current", "changeprofile", profile, proc);
}

}  // namespace runcell::container
