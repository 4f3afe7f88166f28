#include "container/mount_calls.h"

#include <fcntl.h>
#include <mntent.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"

namespace runcell::container {
namespace {

void set_attributes(const Fd& mount, mount_attr attributes, bool recursive, std::string_view action) {
    const unsigned flags = AT_EMPTY_PATH | (recursive ? AT_RECURSIVE : 0);
    check(::mount_setattr(mount.get(), "", flags, &attributes, sizeof attributes), action);
}

std::uint64_t switches_in(unsigned long flags) {
    constexpr std::pair<unsigned long, std::uint64_t> switches[] = {
        {MS_RDONLY, MOUNT_ATTR_RDONLY},         {MS_NOSUID, MOUNT_ATTR_NOSUID},
        {MS_NODEV, MOUNT_ATTR_NODEV},           {MS_NOEXEC, MOUNT_ATTR_NOEXEC},
        {MS_NODIRATIME, MOUNT_ATTR_NODIRATIME}, {MS_NOSYMFOLLOW, MOUNT_ATTR_NOSYMFOLLOW}};
    std::uint64_t attributes = 0;
    for (const auto& [flag, attribute] : switches) attributes |= (flags & flag) != 0 ? attribute : 0;
    return attributes;
}

}  // namespace

std::vector<MountEntry> list_mounts() {
    const std::unique_ptr<FILE, int (*)(FILE*)> table(::setmntent("/proc/self/mounts", "re"), ::endmntent);
    if (!table) throw SystemError(errno, "list the mounts");
    std::vector<MountEntry> mounts;
    while (const mntent* entry = ::getmntent(table.get()))
        mounts.push_back({entry->mnt_dir, entry->mnt_type});
    return mounts;
}

Fd clone_mount(const Fd& source, bool recursive) {
    const unsigned flags =
        OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | (recursive ? AT_RECURSIVE : 0);
    return Fd(check(::open_tree(source.get(), "", flags), "bind"));
}

Fd make_file_system(const std::string& type, unsigned attributes, const std::vector<std::string>& options) {
    const Fd context(check(::fsopen(type.c_str(), FSOPEN_CLOEXEC), "make a mount of", type));
    for (const std::string& option : options) {
        const std::size_t sign = option.find('=');
        const bool is_flag = sign == std::string::npos;
        check(::fsconfig(context.get(), is_flag ? FSCONFIG_SET_FLAG : FSCONFIG_SET_STRING,
                         option.substr(0, sign).c_str(), is_flag ? nullptr : &option[sign + 1], 0),
              "set the option", option);
    }
    check(::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "make a mount of", type);
    return Fd(check(::fsmount(context.get(), FSMOUNT_CLOEXEC, attributes), "mount", type));
}

void attach_mount(const Fd& mount, const Fd& target) {
    if (::move_mount(mount.get(), "", target.get(), "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) ==
        0)
        return;
    const int code = errno;
    const bool mismatched = S_ISDIR(status_of(mount).st_mode) != S_ISDIR(status_of(target).st_mode);
    throw SystemError(mismatched ? ENOTDIR : code, "attach");
}

void mount_file_system(const Fd& target, const std::string& type, const std::string& source,
                       unsigned long flags, const std::string& data) {
    check(::fchdir(target.get()), "enter the mount point");
    if (::mount(source.c_str(), ".", type.c_str(), flags, data.empty() ? nullptr : data.c_str()) == 0) return;
    const int code = errno;
    // The options of a file system that has a source may hold its password.
    const bool blame_options = code == EINVAL && (type == "tmpfs" || type == "devpts" || type == "proc");
    throw SystemError(code, "mount", blame_options ? format("{} with the options \"{}\"", type, data) : type);
}

void change_mount_flags(const Fd& mount, const oci::FlagChange& change, bool recursive) {
    mount_attr attributes{.attr_set = switches_in(change.set), .attr_clr = switches_in(change.clear)};
    if (((change.set | change.clear) & (MS_NOATIME | MS_RELATIME | MS_STRICTATIME)) != 0) {
        const bool strict = (change.set & MS_STRICTATIME) != 0 || (change.clear & MS_RELATIME) != 0;
        attributes.attr_clr |= MOUNT_ATTR__ATIME;
        attributes.attr_set |= (change.set & MS_NOATIME) != 0 ? MOUNT_ATTR_NOATIME
                               : strict                       ? MOUNT_ATTR_STRICTATIME
                                                              : MOUNT_ATTR_RELATIME;
    }
    set_attributes(mount, attributes, recursive, "set mount options");
}

void change_propagation(const Fd& mount, unsigned long propagation) {
    set_attributes(mount, {.propagation = propagation & ~MS_REC}, (propagation & MS_REC) != 0,
                   "set propagation");
}

void map_mount_ids(const Fd& detached_mount, const Fd& user_namespace, bool recursive) {
    const auto namespace_fd = static_cast<std::uint64_t>(user_namespace.get());
    set_attributes(detached_mount, {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = namespace_fd}, recursive,
                   "map ids");
}

void pivot_into(const Fd& new_root) {
    const Fd old_root = open_file("/", O_PATH);
    check(::fchdir(new_root.get()), "enter the new root");
    check(::syscall(SYS_pivot_root, ".", "."), "pivot_root");
    // The old root now lies on top of the new. Unmounting it must not spread to the host.
    change_propagation(old_root, MS_SLAVE | MS_REC);
    check(::fchdir(old_root.get()), "enter the old root");
    check(::umount2(".", MNT_DETACH), "unmount the old root");
    check(::chdir("/"), "enter the new root");
}

void change_root(const Fd& new_root) {
    check(::fchdir(new_root.get()), "enter the new root");
    check(::chroot("."), "chroot");
}

}  // namespace runcell::container
