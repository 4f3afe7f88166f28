#include "container/rootfs.h"

#include <sys/mount.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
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
    if (S_ISDIR(status_of(target).st_mode)) return mount_file_system(target, "tmpfs", "tmpfs", MS_RDONLY);
    attach_mount(clone_mount(null, false), target);
}

// For a host that runs from its initramfs, where pivot_root is refused.
void move_into(const Fd& new_root) {
    // A whole proc or sysfs left in the namespace would let the container mount an unmasked one.
    for (const char* path : {"/proc", "/sys"}) {
        check(::mount(nullptr, path, nullptr, MS_SLAVE | MS_REC, nullptr), "detach", path);
        if (::umount2(path, MNT_DETACH) < 0)
            check(::mount("tmpfs", path, "tmpfs", MS_RDONLY, nullptr), "cover", path);
    }
    check(::fchdir(new_root.get()), "enter the new root");
    check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
    check(::chroot("."), "chroot");
    check(::chdir("/"), "enter the new root");
}

}  // namespace

Root prepare_root(const oci::Spec& spec, const Fd& folder) {
    // Mounts flow out of the container only if the spec asks for that.
    const unsigned long asked = spec.root_propagation;
    const bool shared = (asked & MS_SHARED) != 0;
    const Fd host_root = open_file("/", O_PATH);
    if (!shared) change_propagation(host_root, MS_SLAVE | MS_REC);
    if (asked == (MS_PRIVATE | MS_REC) || shared) change_propagation(host_root, asked);

    // Otherwise the bind below would appear on the host, and pivot_root would be refused.
    if (shared) change_propagation(mount_containing(folder), MS_SLAVE);
    Fd bind = clone_mount(folder, true);
    attach_mount(bind, folder);
    return Root(std::move(bind));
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

    if (no_pivot) {
        move_into(root.folder());
    } else {
        pivot_into(root.folder());
    }
    // Only the top: each mount below has options of its own.
    if (spec.root_propagation != 0) change_propagation(root.folder(), spec.root_propagation & ~MS_REC);
}

}  // namespace runcell::container
