#include "container/mounts.h"

#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "container/copy_tree.h"
#include "container/mount_calls.h"

namespace runcell::container {
namespace {

using oci::Mount;

bool is_in_proc(const Fd& file, const Root& root) {
    if (identity_of(file).device == root.device()) return false;  // Spares the root's file server a request.
    struct statfs status {};
    check(::fstatfs(file.get(), &status), "stat a file system");
    return status.f_type == PROC_SUPER_MAGIC;
}

// A false /proc misleads whatever privileged program reads it next. lxcfs replaces these harmless files.
void protect_proc(const Mount& mount, const Fd& target, const Root& root) {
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
    if (mount.type == "proc" || !is_in_proc(target, root)) return;
    if (std::ranges::count(replaceable, mount.destination) == 0) fail("it is inside /proc");
}

// Options replace the source's, as in mount(8), save those that a user namespace may not lift.
void set_bind_flags(const Fd& bind, const oci::FlagChange& asked) {
    if (asked.empty()) return;
    constexpr unsigned long lockable = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;
    constexpr unsigned long access_times = MS_NOATIME | MS_NODIRATIME | MS_RELATIME | MS_STRICTATIME;
    // As with mount(2), the source's way with access times stays unless an option turns one on.
    const unsigned long replaced =
        MS_NOSYMFOLLOW | ((asked.set & access_times) != 0 ? MS_NOATIME | MS_NODIRATIME : 0);
    const unsigned long clear = (asked.clear & ~access_times) | (replaced & ~asked.set);
    try {
        change_mount_flags(bind, {asked.set, clear | (lockable & ~asked.set)});
    } catch (const SystemError& error) {
        if (error.code() != EPERM) throw;
        change_mount_flags(bind, {asked.set, clear});
    }
}

void mount_bind(const Mount& mount, const Fd& bind, const Root& root) {
    const bool folder = identity_of(bind).is_folder;
    const Fd target = folder ? root.make_folder(mount.destination) : root.make_file(mount.destination);
    protect_proc(mount, target, root);
    set_bind_flags(bind, mount.flags);
    attach_mount(bind, target);
}

void mount_tmpfs(const Mount& mount, const Root& root) {
    Fd target = root.find(mount.destination);
    std::string data = mount.data;
    if (!target) {
        target = root.make_folder(mount.destination);
    } else if (("," + data).find(",mode=") == std::string::npos) {
        data += format("{}mode={:o}", data.empty() ? "" : ",",
                       status_of(target).st_mode & 07777);  // What it covers.
    }
    protect_proc(mount, target, root);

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
    const Fd top = context.root.open(mount.destination);
    for (const Cgroup::Hierarchy& hierarchy : hierarchies) {
        check(::mkdirat(top.get(), hierarchy.name.c_str(), 0755), "create", hierarchy.name);
        bind_host_folder(hierarchy.path, open_file(hierarchy.name, O_PATH, 0, top.get()), mount.flags);
        for (const std::string& alias : split(hierarchy.name, ',')) {
            if (alias == hierarchy.name) continue;
            check(::symlinkat(hierarchy.name.c_str(), top.get(), alias.c_str()), "link", alias);
        }
    }
    change_mount_flags(top, {mount.flags.set & MS_RDONLY});
}

// A link here would let an image move the real one out from under its masks.
Fd plain_folder_for(const Mount& mount, const Root& root) {
    Fd entry = root.find_without_following(mount.destination);
    if (!entry) return root.make_folder(mount.destination);
    if (!identity_of(entry).is_folder)
        fail("{} must be mounted on ordinary directory: this is a link or a file", mount.type);
    return entry;
}

void mount_other(const Mount& mount, const Root& root) {
    const bool has_masks = mount.type == "proc" || mount.type == "sysfs";
    const Fd target = has_masks ? plain_folder_for(mount, root) : root.make_folder(mount.destination);
    protect_proc(mount, target, root);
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
