#include "guest/shared_mounts.h"

#include <sys/mount.h>

#include "base/error.h"
#include "base/file.h"
#include "container/root.h"
#include "guest/system.h"

namespace runcell::guest {
namespace {

std::string tmpfs_for(const protocol::SharedMemory& memory) {
    std::string path = format("/shm/{}", memory.device);
    if (exists(path)) return path;
    make_folders(path, 0700);
    const std::string options = format("mode=1777,size={}", memory.bytes);
    check(::mount("shm", path.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, options.c_str()), "mount", path);
    return path;
}

// Changes where the topmost bind from the export at this destination comes from.
void redirect_bind(oci::Spec& spec, const std::string& destination, const std::string& root,
                   const std::string& path) {
    for (oci::Mount& mount : spec.mounts) {
        if (mount.destination != destination || mount.source_root.empty()) continue;
        mount.source_root = root;
        mount.source = path;
    }
}

}  // namespace

void use_shared_mounts(const protocol::CreateContainer& request, oci::Spec& spec) {
    for (const protocol::SharedFolder& folder : request.folders) {
        const std::string root = export_path(folder.export_name);
        // Entering it mounts it. Each mount namespace that did so for itself would get a file system of its
        // own.
        container::Root(open_file(root, O_PATH | O_DIRECTORY)).open(folder.path + "/.");
        if (folder.destination == "/") spec.root = root;
        redirect_bind(spec, folder.destination, root, folder.path);
    }
    if (request.shared_memory) redirect_bind(spec, "/dev/shm", tmpfs_for(*request.shared_memory), "/");
}

}  // namespace runcell::guest
