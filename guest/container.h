#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/event_loop.h"
#include "base/process.h"
#include "container/seccomp_filter.h"
#include "guest/container_cgroup.h"
#include "oci/spec.h"
#include "protocol/guest.h"

namespace runcell::guest {

// One of the containers in this guest.
class Container {
public:
    Container(EventLoop& loop, std::unique_ptr<ContainerCgroup> own_cgroup,
              const protocol::CreateContainer& request, const std::vector<const Container*>& neighbours);
    Container(const Container&) = delete;
    Container& operator=(const Container&) = delete;

    const oci::Spec& spec() const { return spec_; }
    const container::Cgroup& cgroup() const { return cgroup_->cgroup; }

    // Both return a process on its way to the start barrier.
    Child spawn_first(const std::vector<int>& descriptors);
    Child spawn_further(const oci::Process& process, const std::vector<std::string>& cgroups,
                        const std::vector<int>& descriptors);

    void signal(int number, bool all) const;
    void update(const oci::Resources& resources) const;
    void resume(const protocol::ResumeContainer& request);
    Json stats() const { return cgroup().stats(); }
    std::vector<protocol::ProcessEntry> processes() const;

    // In a pid namespace that it only joined, the kernel would let the rest outlive the first process.
    void note_exit(const Process& ended);
    void close_at_exit(Channel host);

    // Runs on_out_of_memory if the kernel has killed a process since the last look.
    void look_for_oom();
    std::function<void()> on_out_of_memory = [] {};

private:
    void share_namespaces(const oci::Namespaces& on_host, const std::vector<const Container*>& neighbours,
                          bool adopts_ipc);

    protocol::NamespaceIds namespace_ids_;
    std::string keyring_;
    oci::Spec spec_;
    container::SeccompFilter seccomp_;
    std::unique_ptr<ContainerCgroup> cgroup_;
    Process first_;
    bool ended_ = false;
    std::vector<Channel> awaiting_exit_;
    EventLoop::Watch memory_watch_;
    std::uint64_t oom_kills_ = 0;
};

}  // namespace runcell::guest
