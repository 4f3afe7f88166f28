// The kernel's mount operations, on descriptors, so that no path is looked up twice.
#pragma once

#include <string>

#include "base/fd.h"
#include "oci/mount.h"

namespace runcell::container {

struct MountEntry {
    std::string path, type;
};

std::vector<MountEntry> list_mounts();  // Of this process's namespace.

// A bind mount of `source` that is not attached anywhere yet.
Fd clone_mount(const Fd& source, bool recursive);
void attach_mount(const Fd& mount, const Fd& target);

// Attached nowhere. The attributes are MOUNT_ATTR_RDONLY and so on, and each option is NAME or NAME=VALUE.
Fd make_file_system(const std::string& type, unsigned attributes,
                    const std::vector<std::string>& options = {});
inline Fd make_tmpfs(unsigned attributes) {
    return make_file_system("tmpfs", attributes);
}

// Changes the working folder to the target.
void mount_file_system(const Fd& target, const std::string& type, const std::string& source,
                       unsigned long flags, const std::string& data = {});

void change_mount_flags(const Fd& mount, const oci::FlagChange& change, bool recursive = false);
void change_propagation(const Fd& mount, unsigned long propagation);  // MS_SHARED and so on; may have MS_REC.
void map_mount_ids(const Fd& detached_mount, const Fd& user_namespace, bool recursive);

// Makes the folder, a mount point, the root of this mount namespace, and lets go of the old one.
void pivot_into(const Fd& new_root);
void change_root(const Fd& new_root);  // Of this process alone.

}  // namespace runcell::container
