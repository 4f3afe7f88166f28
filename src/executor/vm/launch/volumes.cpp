#include "executor/vm/launch/volumes.h"

#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "base/file.h"
#include "base/path.h"
#include "container/mount_calls.h"
#include "container/root.h"
#include "executor/vm/plan/host_side.h"

namespace runcell::executor::vm {
namespace {

using oci::Mount;

std::optional<protocol::SharedMemory> as_shared_memory(const Mount& mount) {
    if (mount.destination != "/dev/shm" || mount.kind != Mount::Kind::bind || mount.staged ||
        file_name(mount.source) != "shm")
        return std::nullopt;
    const Fd source = open_if_exists(mount.source, O_PATH);
    struct statfs usage {};
    if (!source || ::fstatfs(source.get(), &usage) < 0 || usage.f_type != TMPFS_MAGIC) return std::nullopt;
    const dev_t device = status_of(source).st_dev;
    for (const Fd& other : {open_if_exists("..", O_PATH, source.get()), open_if_exists("/dev/shm", O_PATH)}) {
        if (other && status_of(other).st_dev == device) return std::nullopt;
    }
    return protocol::SharedMemory{device, usage.f_blocks * usage.f_bsize};
}

}  // namespace

std::optional<protocol::SharedMemory> engines_shared_memory(const oci::Spec& spec) {
    std::optional<protocol::SharedMemory> topmost;
    for (const Mount& mount : spec.mounts) {
        if (is_within("/dev/shm", mount.destination)) topmost = as_shared_memory(mount);
    }
    return topmost;
}

Volumes::Volumes(const oci::Spec& spec, bool joins) : joins_(joins) {
    for (auto mount = spec.mounts.begin(); mount != spec.mounts.end(); ++mount) {
        if (can_be_shared(spec, mount) && !as_shared_memory(*mount)) candidates_.push_back(&*mount);
    }
}

void Volumes::offer(const Channel& parent) const {
    for (const Mount* mount : candidates_) {
        const Fd bind = container::Root(open_file("/", O_PATH)).find(mount->destination);
        std::optional<protocol::VolumeKey> key;
        struct statfs usage {};
        if (bind && container::identity_of(bind).is_folder && ::fstatfs(bind.get(), &usage) == 0) {
            const struct stat status = status_of(bind);
            key = {status.st_dev, status.st_ino, mount->recursive, (usage.f_flags & ST_RDONLY) == 0};
        }
        const Fd copy = key && joins_ ? container::clone_mount(bind, true) : Fd();
        parent.send(key, copy ? std::vector{copy.get()} : std::vector<int>());
    }
}

void Volumes::receive(Channel& stand_in) {
    for (const Mount* mount : candidates_) {
        if (const auto key = stand_in.receive<std::optional<protocol::VolumeKey>>())
            offered_.push_back({mount->destination, *key, joins_ ? stand_in.take_fd() : Fd()});
    }
}

std::vector<protocol::SharedFolder> Volumes::share(GuestLink& link, const std::string& container,
                                                   const fs::Authority& authority) const {
    std::vector<protocol::SharedFolder> folders;
    folders.reserve(offered_.size());
    for (const auto& [destination, key, copy] : offered_) {
        folders.push_back(link.ask_monitor<protocol::SharedFolder>(
            protocol::ShareVolume{container, destination, key, authority},
            copy ? std::vector{copy.get()} : std::vector<int>()));
    }
    return folders;
}

}  // namespace runcell::executor::vm
