#include "executor/vm/launch/admission.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "container/guest_spec.h"
#include "container/namespaces.h"
#include "executor/vm/launch/pod.h"
#include "executor/vm/plan/guest_devices.h"
#include "fs/status.h"

namespace runcell::executor::vm {
namespace {

using container::is_mounted_in_guest;
using oci::Mount;

// One that is listed under another name was asked for.
bool is_at_own_path(const oci::Device& device) {
    struct stat status {};
    return ::stat(device.path.c_str(), &status) == 0 && (status.st_mode & S_IFMT) == device.type &&
           status.st_rdev == makedev(device.major, device.minor);
}

void check_source(const Mount& mount) {
    if (mount.kind != Mount::Kind::bind || is_mounted_in_guest(mount)) return;
    // One that is missing may be made by an earlier mount; if not, the mount itself will say so.
    const Fd source(::open(mount.source.c_str(), O_PATH | O_CLOEXEC));
    if (!source) return;
    if (fs::backing_of(source) == fs::Backing::sealed || mount.source == "/dev") {
        fail("{}: {} belongs to the host's kernel, which a VM does not share", mount.origin, mount.source);
    }
    if (const mode_t mode = status_of(source).st_mode; S_ISCHR(mode) || S_ISBLK(mode)) {
        fail("{}: {} is a device, which cannot cross into a VM", mount.origin, mount.source);
    }
}

void check_namespaces(const oci::Namespaces& namespaces, bool joins_vm) {
    for (const int flag : {CLONE_NEWPID, CLONE_NEWIPC, CLONE_NEWNS}) {
        if (namespaces.creates(flag)) continue;
        const std::string_view name = oci::namespace_kind(flag).name;
        const oci::JoinedNamespace* joined = namespaces.joins(flag);
        if (joined == nullptr || within(format("join the {} namespace", name),
                                        [&] { return container::is_own_namespace(*joined); }))
            fail("linux.namespaces: a VM cannot share its {} namespace with the host", name);
        if (flag == CLONE_NEWNS) fail("linux.namespaces: a VM cannot join a mount namespace");
        if (!joins_vm && (flag != CLONE_NEWIPC || !joins_pinned_ipc(namespaces) || has_process_in(*joined))) {
            fail(
                "linux.namespaces: a VM cannot share its {} namespace with a process outside it; containers "
                "share a VM if they share a network namespace",
                name);
        }
    }
    if (namespaces.joins(CLONE_NEWTIME) != nullptr)
        fail("linux.namespaces: a VM cannot join a time namespace");
}

// What the host's side keeps of a source's options, by the rules of container/mounts.cpp.
std::vector<std::string_view> inherited_options(const Mount& mount, const oci::Namespaces& namespaces) {
    struct statfs source {};
    if (mount.kind != Mount::Kind::bind || ::statfs(mount.source.c_str(), &source) < 0) return {};
    std::vector<std::string_view> options;
    const auto inherit = [&](std::initializer_list<Named<long>> flags) {
        for (const auto& [option, flag] : flags) {
            if ((source.f_flags & flag) != 0) options.push_back(option);
        }
    };
    constexpr long no_symlinks = 0x2000;  // ST_NOSYMFOLLOW, which the C library lacks.
    if (mount.flags.empty()) inherit({{"nosymfollow", no_symlinks}});
    if (mount.flags.empty() || namespaces.has(CLONE_NEWUSER)) {
        inherit({{"ro", ST_RDONLY}, {"nosuid", ST_NOSUID}, {"nodev", ST_NODEV}, {"noexec", ST_NOEXEC}});
    }
    if ((mount.flags.set & (MS_NOATIME | MS_NODIRATIME | MS_RELATIME | MS_STRICTATIME)) == 0) {
        inherit({{"noatime", ST_NOATIME}, {"nodiratime", ST_NODIRATIME}});
        if ((source.f_flags & (ST_NOATIME | ST_RELATIME)) == 0) options.emplace_back("strictatime");
    }
    return options;
}

}  // namespace

void check_suits_vm(const oci::Spec& spec, bool joins_vm) {
    check_namespaces(spec.namespaces, joins_vm);
    const bool asks_for_all = asks_for_all_devices(spec);
    for (const oci::Device& device : spec.devices) {
        if (!exists_in_guest(device, false) && !(asks_for_all && is_at_own_path(device)))
            fail("{}: {} is a device of the host's, which a VM does not have", device.origin, device.path);
    }
    for (const Mount& mount : spec.mounts) check_source(mount);
    if (!spec.seccomp_listener.path.empty())
        fail("linux.seccomp.listenerPath: notifications cannot leave a VM");
    if (spec.memory_policy) fail("linux.memoryPolicy: the host's memory nodes are not a VM's");
    if (spec.resources.memory.disable_oom_killer) {
        fail("linux.resources.memory.disableOOMKiller: the guest's cgroup v2 cannot do that");
    }
}

void leave_out_host_devices(oci::Spec& spec, Json& config) {
    const auto privileged = spec.annotations.find("io.podman.annotations.privileged");
    if (privileged == spec.annotations.end() || privileged->second != "TRUE") return;
    Json kept = Json::array();
    auto mount = spec.mounts.begin();
    for (const Json& item : config["mounts"].items()) {
        struct stat status {};
        const bool is_hosts = mount->kind == Mount::Kind::bind && mount->source == mount->destination &&
                              !is_mounted_in_guest(*mount) && ::stat(mount->source.c_str(), &status) == 0 &&
                              (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode));
        if (!is_hosts) kept.push_back(item);
        mount = is_hosts ? spec.mounts.erase(mount) : std::next(mount);
    }
    config["mounts"] = std::move(kept);
}

Json with_inherited_options(Json config, const oci::Spec& spec) {
    std::vector<Json> mounts = config["mounts"].items();
    for (std::size_t index = 0; index < mounts.size(); ++index) {
        for (const std::string_view option : inherited_options(spec.mounts.at(index), spec.namespaces)) {
            mounts[index]["options"].push_back(option);
        }
    }
    config["mounts"] = mounts;
    return config;
}

}  // namespace runcell::executor::vm
