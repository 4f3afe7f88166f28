#include "guest/container.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/file.h"
#include "base/process_status.h"
#include "container/devices.h"
#include "container/guest_spec.h"
#include "container/init.h"
#include "container/workload.h"
#include "guest/mappings.h"
#include "guest/reseal.h"
#include "guest/shared_mounts.h"
#include "guest/system.h"

namespace runcell::guest {
namespace {

// The last number on a line of /proc/PID/status.
std::uint32_t last_number(std::string_view status, std::string_view label) {
    const std::size_t start = status.find(label);
    if (start == std::string_view::npos) return 0;
    const std::string_view line = status.substr(start, status.find('\n', start + 1) - start);
    return parse_number<std::uint32_t>(line.substr(line.rfind('\t') + 1)).value_or(0);
}

std::string read_if_alive(pid_t pid, std::string_view name) {
    char buffer[4096];
    const Fd file = open_if_exists(format("/proc/{}/{}", pid, name), O_RDONLY);
    return {buffer,
            static_cast<std::size_t>(std::max<ssize_t>(::read(file.get(), buffer, sizeof buffer), 0))};
}

}  // namespace

Container::Container(EventLoop& loop, std::unique_ptr<ContainerCgroup> own_cgroup,
                     const protocol::CreateContainer& request,
                     const std::vector<const Container*>& neighbours)
    : namespace_ids_(request.namespaces),
      keyring_(request.new_keyring ? request.id : ""),
      seccomp_{request.seccomp_program, request.seccomp_flags},
      cgroup_(std::move(own_cgroup)) {
    oci::Spec given = oci::parse_spec(Json::parse(request.config), "/");
    const oci::Namespaces on_host = given.namespaces;
    spec_ = container::guest_spec(std::move(given), export_path(request.id));
    phases::end("config");
    share_namespaces(on_host, neighbours, request.adopts_ipc);
    if (spec_.namespaces.creates(CLONE_NEWUTS)) {
        spec_.hostname = request.hostname;
        spec_.domainname = request.domainname;
    }
    use_shared_mounts(request, spec_);
    cgroup_->limit(spec_.resources);
    memory_watch_ =
        loop.watch(cgroup_->memory_events, EPOLLPRI | EPOLLET, [this](std::uint32_t) { look_for_oom(); });
    phases::end("cgroup");
}

void Container::share_namespaces(const oci::Namespaces& on_host,
                                 const std::vector<const Container*>& neighbours, bool adopts_ipc) {
    using Ids = protocol::NamespaceIds;
    constexpr std::pair<int, std::uint64_t Ids::*> kinds[] = {
        {CLONE_NEWPID, &Ids::pid}, {CLONE_NEWIPC, &Ids::ipc}, {CLONE_NEWUTS, &Ids::uts}};
    for (const auto& kind : kinds) {
        const int flag = kind.first;
        if (on_host.joins(flag) == nullptr) continue;
        const auto had_it = [&](const Container* other) {
            return other->namespace_ids_.*kind.second == namespace_ids_.*kind.second;
        };
        const bool is_pods = adopts_ipc && (neighbours.empty() || std::ranges::any_of(neighbours, had_it));
        const auto holder = std::ranges::find_if(neighbours, [&](const Container* other) {
            return had_it(other) && !other->first_.wait_for_exit(std::chrono::milliseconds(0));
        });
        if (holder != neighbours.end()) {
            spec_.namespaces.created &= ~flag;
            spec_.namespaces.joined.push_back(
                {flag, format("/proc/{}/ns/{}", (*holder)->first_.pid(), oci::namespace_kind(flag).file)});
        } else if (flag == CLONE_NEWPID || (flag == CLONE_NEWIPC && !is_pods)) {
            fail("linux.namespaces: a VM cannot share its {} namespace with a process outside it",
                 oci::namespace_kind(flag).name);
        }
    }
}

Child Container::spawn_first(const std::vector<int>& descriptors) {
    const container::Workload workload{.process = spec_.process,
                                       .seccomp = seccomp_,
                                       .personality = spec_.personality,
                                       .keyring = keyring_,
                                       .descriptors = descriptors,
                                       .owns_console = true,
                                       .start_hooks = spec_.hooks.start_container};
    container::Init init(spec_, cgroup_->cgroup, {}, [&](Channel& parent, Fd proc) {
        return container::become_workload(workload, parent, std::move(proc));
    });
    init.wait_for_mounts();
    phases::end("mounts");
    init.proceed("");
    first_ = init.child().process.share();
    return std::move(init.child());
}

Child Container::spawn_further(const oci::Process& process, const std::vector<std::string>& cgroups,
                               const std::vector<int>& descriptors) {
    // Init would wait for ever for the new process.
    if (cgroup().frozen()) fail("cannot exec in a paused container");
    const container::Workload workload{process, seccomp_, spec_.personality, keyring_, descriptors};
    container::Cgroup joined = cgroup().below(cgroups);
    return container::join_container(first_, joined, process, [&](Channel& parent, Fd proc) {
        return container::become_workload(workload, parent, std::move(proc));
    });
}

void Container::signal(int number, bool all) const {
    if (all) {
        cgroup().signal_all(number);
    } else {
        first_.signal(number);
    }
}

void Container::update(const oci::Resources& resources) const {
    cgroup().update(container::with_standard_device_rules_if_any(resources));
}

void Container::resume(const protocol::ResumeContainer& request) {
    reseal(request, spec_, first_);
    namespace_ids_ = request.namespaces;
    // As after `update`, a limit that the new config does not name stays. So do the device rules.
    const Json document = Json::parse(request.resources);
    oci::Resources resources = oci::parse_resources(Field(document, "linux.resources"));
    resources.devices.clear();
    update(resources);
}

std::vector<protocol::ProcessEntry> Container::processes() const {
    constexpr std::size_t command_limit = 200;
    std::vector<protocol::ProcessEntry> entries;
    const std::vector<pid_t> pids = cgroup().pids();
    const long ticks_per_second = ::sysconf(_SC_CLK_TCK);
    timespec uptime{};
    ::clock_gettime(CLOCK_BOOTTIME, &uptime);
    const auto inner_pid = [](pid_t pid) {
        return static_cast<pid_t>(last_number(read_if_alive(pid, "status"), "\nNSpid:"));
    };
    for (const pid_t pid : pids) {
        const std::optional<ProcessStatus> status = read_process_status(pid);
        if (!status) continue;
        std::string command = read_if_alive(pid, "cmdline").substr(0, command_limit);
        std::ranges::replace(command, '\0', ' ');
        entries.push_back({.uid = last_number(read_if_alive(pid, "status"), "\nUid:"),
                           .pid = inner_pid(pid),
                           .parent = status->parent == ::getpid() ? 0 : inner_pid(status->parent),
                           .terminal = status->terminal,
                           .age_seconds = static_cast<std::uint32_t>(
                               std::max<long>(uptime.tv_sec - status->start_ticks / ticks_per_second, 0)),
                           .cpu_seconds = status->cpu_ticks / ticks_per_second,
                           .command = std::string(trim(command))});
    }
    return entries;
}

void Container::note_exit(const Process& ended) {
    if (ended.pid() != first_.pid()) return;
    if (!spec_.namespaces.creates(CLONE_NEWPID)) {
        write_back_mappings(cgroup().pids());
        cgroup().signal_all(SIGKILL);
    }
    ended_ = true;
    awaiting_exit_.clear();
}

void Container::close_at_exit(Channel host) {
    if (!ended_) awaiting_exit_.push_back(std::move(host));
}

void Container::look_for_oom() {
    const std::uint64_t kills = cgroup().oom_kills();
    if (kills > std::exchange(oom_kills_, kills)) on_out_of_memory();
}

}  // namespace runcell::guest
