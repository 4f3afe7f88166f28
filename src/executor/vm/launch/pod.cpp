#include "executor/vm/launch/pod.h"

#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "container/selinux.h"
#include "executor/network/namespace.h"
#include "executor/vm/control/guest_link.h"

namespace runcell::executor::vm {
namespace {

std::uint64_t inode_of(const std::string& path) {
    return status_of(open_file(path, O_PATH)).st_ino;
}

int binding_namespace(const oci::Namespaces& namespaces) {
    return is_on_host_network(namespaces) ? CLONE_NEWIPC : CLONE_NEWNET;
}

std::string notice_name(std::uint64_t namespace_inode) {
    return format("{}{}", notice_prefix, namespace_inode);
}

PodNotice parse_notice(const std::string& id, const Json& document) {
    const Field notice(document);
    return {id, notice["executor"].json(), notice["cgroup"].json(),
            notice["userNamespace"].as<std::uint64_t>(), notice["selinuxLabel"].or_else<std::string>()};
}

// A VM that has ended no longer holds its namespace, whose number may now be another's.
bool is_running(const Pod& pod, std::chrono::seconds timeout) try {
    if (!pod.notice.selinux_label.empty()) container::selinux::drop_categories();
    GuestLink link(pod.folder, timeout);
    if (container::Cgroup::from_json(Field(pod.notice.cgroup)).frozen())
        fail("linux.namespaces: container {}, whose VM this one would join, is paused", pod.notice.id);
    link.ask_monitor(protocol::AreYouThere{});
    return true;
} catch (const ChannelBroken&) {
    return false;
} catch (const SystemError& error) {
    if (error.code() == ENOENT) return false;  // It is being deleted.
    throw;
}

}  // namespace

void post_notice(const Subject& first, const Process& stand_in, const oci::Spec& spec, const Json& executor) {
    const auto own = [&](int flag) {
        return inode_of(format("/proc/{}/ns/{}", stand_in.pid(), oci::namespace_kind(flag).file));
    };
    const Json notice = Json::object({{"executor", executor},
                                      {"cgroup", first.cgroup.to_json()},
                                      {"userNamespace", own(CLONE_NEWUSER)},
                                      {"hasCpuset", !spec.resources.cpu.cpus.empty()},
                                      {"selinuxLabel", spec.process.selinux_label}});
    replace_file(notice_name(own(binding_namespace(spec.namespaces))), notice.dump(), first.folder);
}

void repost_notice(const Subject& holder) {
    for (const std::string& name : list_folder(holder.folder)) {
        if (!name.starts_with(notice_prefix)) continue;
        Json notice = Json::parse(read_file(name, holder.folder.get()));
        notice["cgroup"] = holder.cgroup.to_json();
        replace_file(name, notice.dump(), holder.folder);
    }
}

// A member links to the monitor's socket, and a monitor that is about to end does not answer.
bool has_members(const Fd& firsts_folder) try {
    if (status_of(open_file(protocol::monitor_socket, O_PATH, 0, firsts_folder.get())).st_nlink < 2)
        return false;
    GuestLink(firsts_folder, std::chrono::seconds(5)).ask_monitor(protocol::AreYouThere{});
    return true;
} catch (const std::runtime_error&) {
    return false;
}

bool joins_pinned_ipc(const oci::Namespaces& namespaces) {
    const oci::JoinedNamespace* joined = namespaces.joins(CLONE_NEWIPC);
    return joined != nullptr && !joined->path.starts_with("/proc/");
}

bool has_process_in(const oci::JoinedNamespace& space) {
    const std::uint64_t inode = inode_of(space.path);
    return std::ranges::any_of(list_folder(open_folder("/proc")), [&](const std::string& name) {
        struct stat status {};
        return ::stat(format("/proc/{}/ns/{}", name, oci::namespace_kind(space.flag).file).c_str(),
                      &status) == 0 &&
               status.st_ino == inode;
    });
}

std::optional<Pod> find_pod(const std::string& state_root, const oci::Namespaces& namespaces,
                            std::chrono::seconds timeout) {
    const oci::JoinedNamespace* joined = namespaces.joins(binding_namespace(namespaces));
    if (joined == nullptr || !exists(joined->path) || !exists(state_root)) return std::nullopt;
    const std::string name = notice_name(inode_of(joined->path));
    const Fd root = open_folder(state_root);
    for (const std::string& id : list_folder(root)) {
        if (!exists(format("{}/{}", id, name), root.get())) continue;
        Fd folder = open_if_exists(id, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, root.get());
        if (!folder || status_of(folder).st_uid != ::geteuid()) continue;
        const Fd notice = open_if_exists(name, O_RDONLY, folder.get());
        if (!notice) continue;
        Pod pod{parse_notice(id, Json::parse(read_to_end(notice.get()))), std::move(folder)};
        if (is_running(pod, timeout)) return pod;
    }
    return std::nullopt;
}

bool is_in_podman_pod(const oci::Spec& spec) {
    return spec.annotations.contains("io.kubernetes.cri-o.SandboxID");
}

void check_suits_pod(const oci::Spec& spec, const Pod& pod) {
    const oci::JoinedNamespace* users = spec.namespaces.joins(CLONE_NEWUSER);
    if (spec.namespaces.creates(CLONE_NEWUSER) ||
        inode_of(users != nullptr ? users->path : "/proc/self/ns/user") != pod.notice.user_namespace) {
        fail("linux.namespaces: to join the VM of container {}, this one must share its user namespace",
             pod.notice.id);
    }
    if (const std::string& label = spec.process.selinux_label;
        !label.empty() && label != pod.notice.selinux_label)
        fail("process.selinuxLabel: one label confines the whole VM of container {}, and this is another",
             pod.notice.id);
    within("linux.resources", [&] { check_suits_member(spec.resources); });
}

// Only the host can apply these, and only to the whole VM.
void check_suits_member(const oci::Resources& resources) {
    const oci::BlockIo& io = resources.block_io;
    const Named<bool> settings[] = {
        {"cpu.mems", !resources.cpu.mems.empty() && exists("/sys/devices/system/node/node1")},
        {"cpu.realtimeRuntime", resources.cpu.realtime_runtime.has_value()},
        {"blockIO", io.weight || io.leaf_weight || !io.device_weights.empty() || !io.read_bps.empty() ||
                        !io.write_bps.empty() || !io.read_iops.empty() || !io.write_iops.empty()},
        {"network", resources.network_class || !resources.network_priorities.empty()}};
    const auto refuse = [](std::string_view name) {
        fail("{}: it holds for a whole VM, so only the VM's first container can set it", name);
    };
    for (const auto& [name, is_set] : settings) {
        if (is_set) refuse(name);
    }
    for (const auto& [key, value] : resources.unified) {
        if (key.starts_with("cpu") || key.starts_with("io.")) refuse("unified." + key);
    }
}

void link_to_monitor(const Pod& pod, const Fd& member_folder) {
    for (const char* name : {protocol::monitor_socket, protocol::fault_file}) {
        check(::linkat(pod.folder.get(), name, member_folder.get(), name, 0), "join the VM of container",
              pod.notice.id);
    }
}

}  // namespace runcell::executor::vm
