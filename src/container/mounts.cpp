#include "container/mounts.h"

#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/path.h"
#include "container/copy_tree.h"
#include "container/mount_calls.h"

namespace runcell::container {
namespace {

using oci::Mount;

bool is_in_proc(const Fd& file) {
    struct statfs status {};
    check(::fstatfs(file.get(), &status), "stat a file system");
    return status.f_type == PROC_SUPER_MAGIC;
}

// A false /proc misleads whatever privileged program reads it next. lxcfs replaces these harmless files.
void protect_proc(const Mount& mount, const Fd& target) {
    constexpr std::string_view replaceable[] = {"/proc/cpuinfo",
                                                "/proc/diskstats",
                                                "/proc/loadavg",
                                                "/proc/meminfo",
                                                "/proc/net/dev",
                                                "/proc/slabinfo",
                                                "/proc/stat",
                                                "/proc/swaps",
                                                "/proc/uptime",
                                                "/proc/sys/crypto/fips_enabled",
                                                "/proc/sys/kernel/ns_last_pid"};
    if (mount.type == "proc" || !is_in_proc(target)) return;
    if (std::ranges::count(replaceable, mount.destination) == 0) fail("it is inside /proc");
}

void set_bind_flags(const Fd& bind, const oci::FlagChange& asked) {
    if (asked.empty()) return;
    // Options replace the source's, as in mount(8), save those that a user namespace may not lift.
    constexpr unsigned long inherited = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOSYMFOLLOW;
    try {
        change_mount_flags(bind, {asked.set, asked.clear | (inherited & ~asked.set)});
    } catch (const SystemError& error) {
        if (error.code() != EPERM) throw;
        change_mount_flags(bind, asked);
    }
}

void mount_bind(const Mount& mount, const Fd& bind, const Root& root) {
    const bool folder = S_ISDIR(status_of(bind).st_mode);
    const Fd target = folder ? root.make_folder(mount.destination) : root.make_file(mount.destination);
    protect_proc(mount, target);
    set_bind_flags(bind, mount.flags);
    attach_mount(bind, target);
}

void mount_tmpfs(const Mount& mount, const Root& root) {
    const Fd existing = root.find(mount.destination);
    const Fd target = root.make_folder(mount.destination);
    protect_proc(mount, target);
    // It takes the mode of the folder that it covers, unless a later option says otherwise.
    std::string data = existing ? format("mode={:o}", status_of(existing).st_mode & 07777) : "";
    data.append(data.empty() || mount.data.empty() ? "" : ",").append(mount.data);

    const Fd covered = mount.copy_up ? open_folder(".", target.get()) : Fd();
    const bool fill_first = mount.copy_up || mount.destination == "/dev";
    mount_file_system(target, "tmpfs", mount.source, mount.flags.set & ~(fill_first ? MS_RDONLY : 0), data);
    if (!mount.copy_up) return;
    const Fd mounted = root.open(mount.destination);
    copy_tree(covered, mounted);
    if (mount.destination != "/dev") change_mount_flags(mounted, {mount.flags.set & MS_RDONLY});
}

void bind_host_folder(const std::string& source, const Fd& target, const oci::FlagChange& flags) {
    const Fd bind = clone_mount(open_file(source, O_PATH), true);
    change_mount_flags(bind, {flags.set & (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)}, true);
    attach_mount(bind, target);
}

// The container sees its own cgroup as the top of each hierarchy.
void mount_cgroups(const Mount& mount, const MountContext& context) {
    const Fd target = context.root.make_folder(mount.destination);
    const std::vector<Cgroup::Hierarchy>& hierarchies = context.cgroup.hierarchies();
    if (hierarchies.empty()) return bind_host_folder("/sys/fs/cgroup", target, mount.flags);
    if (hierarchies.front().name.empty()) {
        if (context.own_cgroup_namespace)
            return mount_file_system(target, "cgroup2", "cgroup", mount.flags.set);
        return bind_host_folder(hierarchies.front().path, target, mount.flags);
    }
    mount_file_system(target, "tmpfs", "tmpfs", mount.flags.set & ~MS_RDONLY, "mode=755");
    const Root top(context.root.open(mount.destination));
    for (const Cgroup::Hierarchy& hierarchy : hierarchies) {
        bind_host_folder(hierarchy.path, top.make_folder(hierarchy.name), mount.flags);
        for (const std::string& alias : split(hierarchy.name, ',')) {
            if (alias == hierarchy.name) continue;
            check(::symlinkat(hierarchy.name.c_str(), top.folder().get(), alias.c_str()), "link", alias);
        }
    }
    change_mount_flags(top.folder(), {mount.flags.set & MS_RDONLY});
}

void mount_other(const Mount& mount, const Root& root) {
    if (mount.type == "proc" || mount.type == "sysfs") {
        // A link here would let an image move the real one out from under its masks.
        const Fd parent = root.make_folder(parent_path(mount.destination));
        const Fd entry = open_if_exists(file_name(mount.destination), O_PATH | O_NOFOLLOW, parent.get());
        if (entry && !S_ISDIR(status_of(entry).st_mode))
            fail("{} must be mounted on ordinary directory: this is a link or a file", mount.type);
    }
    const Fd target = root.make_folder(mount.destination);
    protect_proc(mount, target);
    mount_file_system(target, mount.type, mount.source, mount.flags.set, mount.data);
}

void remount(const Mount& mount, const Root& root) {
    const Fd target = root.open(mount.destination);
    if (mount.kind == Mount::Kind::bind) return set_bind_flags(target, mount.flags);
    mount_file_system(target, mount.type, mount.source, mount.flags.set, mount.data);
}

void mount_one(const Mount& mount, std::size_t index, const MountContext& context) {
    if (mount.kind == Mount::Kind::mount_point) {
        context.root.make_folder(mount.destination);
        return;
    }
    if ((mount.flags.set & MS_REMOUNT) != 0) {
        remount(mount, context.root);
    } else if (mount.kind == Mount::Kind::bind) {
        mount_bind(mount, context.clone_source(index), context.root);
    } else if (mount.type == "tmpfs") {
        mount_tmpfs(mount, context.root);
    } else if (mount.type == "cgroup") {
        mount_cgroups(mount, context);
    } else {
        mount_other(mount, context.root);
    }
    if (mount.propagation.empty() && mount.recursive_flags.empty()) return;
    const Fd mounted = context.root.open(mount.destination);
    for (const unsigned long propagation : mount.propagation) change_propagation(mounted, propagation);
    if (!mount.recursive_flags.empty()) change_mount_flags(mounted, mount.recursive_flags, true);
}

}  // namespace

void mount_all(const std::vector<Mount>& mounts, const MountContext& context) {
    for (std::size_t index = 0; index < mounts.size(); ++index) {
        const Mount& mount = mounts[index];
        within(format("{} at {}", mount.origin, mount.destination),
               [&] { mount_one(mount, index, context); });
    }
}

void seal_dev(const std::vector<Mount>& mounts, const Root& root) {
    for (const Mount& mount : mounts) {
        const bool deferred =
            mount.destination == "/dev" && mount.type == "tmpfs" && mount.kind == Mount::Kind::file_system;
        if (deferred && (mount.flags.set & MS_RDONLY) != 0)
            change_mount_flags(root.open("/dev"), {MS_RDONLY});
    }
}

}  // namespace runcell::container
