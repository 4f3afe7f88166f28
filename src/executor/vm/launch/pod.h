// Containers that share a VM. The first starts it, and those that join its network namespace are its members.
// The host's network has no owner, so there it is the ipc namespace that members join.
#pragma once

#include <optional>
#include <string>

#include "executor/executor.h"

namespace runcell::executor::vm {

// What a VM's first container leaves in its state folder, for members to find.
struct PodNotice {
    std::string id;
    Json executor, cgroup;
    std::uint64_t user_namespace = 0;
    std::string selinux_label;
};

void post_notice(const Subject& first, const Process& stand_in, const oci::Spec& spec, const Json& executor);

struct Pod {
    PodNotice notice;
    Fd folder;
};

// The running VM, among the containers under `state_root`, that a container with these namespaces joins.
std::optional<Pod> find_pod(const std::string& state_root, const oci::Namespaces& namespaces,
                            std::chrono::seconds timeout);

inline constexpr std::string_view notice_prefix = "pod-";
void repost_notice(const Subject& holder);  // With its cgroup.
bool has_members(const Fd& firsts_folder);  // That still run, once the first container has stopped.

// Whether it is kept by a mount, as CRI-O keeps a pod's, and not by a process.
bool joins_pinned_ipc(const oci::Namespaces& namespaces);
bool has_process_in(const oci::JoinedNamespace& space);

// Podman stops a pod's sandbox and its members all at once, where CRI stops the sandbox last.
bool is_in_podman_pod(const oci::Spec& spec);

// Refuses, by name, what a member cannot have.
void check_suits_pod(const oci::Spec& spec, const Pod& pod);
void check_suits_member(const oci::Resources& resources);

// Makes the member's state folder lead to the VM's monitor.
void link_to_monitor(const Pod& pod, const Fd& member_folder);

}  // namespace runcell::executor::vm
