#include "container/rootfs.h"

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"
#include "container/mount_calls.h"
#include "container/mounts.h"

namespace runcell::container {
namespace {

Fd mount_containing(const Fd& folder) {
    Fd current = duplicate(folder.get());
    for (;;) {
        struct statx status {};
        check(::statx(current.get(), "", AT_EMPTY_PATH, 0, &status), "stat the root");
        if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) return current;
        Fd parent = open_file("..", O_PATH, 0, current.get());
        if (status_of(parent).st_ino == status.stx_ino) fail("the runtime's own root is not a mount point");
        current = std::move(parent);
    }
}

void make_read_only(const std::string& path, const Root& root) {
    const Fd target = root.find(path);
    if (!target) return;
    const Fd bind = clone_mount(target, true);
    change_mount_flags(bind, {MS_RDONLY});
    attach_mount(bind, target);
}

void mask(const std::string& path, const Root& root, const Fd& null) {
    const Fd target = root.find(path);
    if (!target) return;
    if (identity_of(target).is_folder) return mount_file_system(target, "tmpfs", "tmpfs", MS_RDONLY);
    attach_mount(clone_mount(null, false), target);
}

// A whole proc or sysfs left anywhere in the namespace would let the container mount an unmasked one.
void let_go(const MountEntry& mount) {
    while (::umount2(mount.path.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) == 0) {
    }
    // A user namespace may not unmount what it inherited.
    if ((mount.type == "proc" || mount.type == "sysfs") && exists(mount.path))
        check(::mount("tmpfs", mount.path.c_str(), "tmpfs", MS_RDONLY, nullptr), "cover", mount.path);
}

// For a host that runs from its initramfs, where pivot_root is refused.
void move_into(const oci::Spec& spec, const Fd& new_root) {
    std::vector<MountEntry> left_behind = list_mounts();
    std::erase_if(left_behind, [&](const MountEntry& mount) {
        return mount.path == "/" || is_within(mount.path, spec.root);
    });
    const Fd old_root = open_file("/", O_PATH);
    // The unmounts below must not spread to the host. Only a copy made now stays shared with it.
    const bool shared = (spec.root_propagation & MS_SHARED) != 0;
    const Fd moved = shared ? clone_mount(new_root, true) : duplicate(new_root.get());
    if (shared) change_propagation(old_root, MS_SLAVE | MS_REC);
    attach_mount(moved, old_root);
    for (const MountEntry& mount : left_behind) let_go(mount);
    change_root(moved);
}

Fd bind_onto_itself(const Fd& folder) {
    Fd bind = clone_mount(folder, true);
    attach_mount(bind, folder);
    return bind;
}

}  // namespace

Root prepare_root(const oci::Spec& spec, const Fd& folder) {
    if (!spec.namespaces.has(CLONE_NEWNS)) {
        // The other mounts are the host's own, and stay as they are.
        Root root(bind_onto_itself(folder));
        change_propagation(root.folder(), MS_SLAVE | MS_REC);
        return root;
    }
    // Mounts flow out of the container only if the spec asks for that.
    const unsigned long asked = spec.root_propagation;
    const bool shared = (asked & MS_SHARED) != 0;
    const Fd host_root = open_file("/", O_PATH);
    if (!shared) change_propagation(host_root, MS_SLAVE | MS_REC);
    if (asked == (MS_PRIVATE | MS_REC) || shared) change_propagation(host_root, asked);

    // Otherwise the bind below would appear on the host, and pivot_root would be refused.
    if (shared) change_propagation(mount_containing(folder), MS_SLAVE);
    Root root(bind_onto_itself(folder));
    if (shared)
        change_propagation(root.folder(), MS_PRIVATE);  // As in runc, it starts a peer group of its own.
    return root;
}

void enter_root(const oci::Spec& spec, const Root& root, bool no_pivot) {
    for (const std::string& path : spec.read_only_paths) {
        within("linux.readonlyPaths: " + path, [&] { make_read_only(path, root); });
    }
    // The runtime's own, since an image's /dev/null could be anything.
    const Fd null = spec.masked_paths.empty() ? Fd() : open_file("/dev/null", O_PATH);
    for (const std::string& path : spec.masked_paths) {
        within("linux.maskedPaths: " + path, [&] { mask(path, root, null); });
    }
    seal_dev(spec.mounts, root);
    if (spec.root_read_only) change_mount_flags(root.folder(), {MS_RDONLY});

    if (!spec.namespaces.has(CLONE_NEWNS)) {
        change_root(root.folder());
    } else if (no_pivot) {
        move_into(spec, root.folder());
    } else {
        pivot_into(root.folder());
    }
    // Only the top: each mount below has options of its own.
    if (spec.root_propagation != 0)
        change_propagation(open_file("/", O_PATH), spec.root_propagation & ~MS_REC);
}

}  // namespace runcell::container
