#include "executor/host/host_executor.h"

#include <csignal>
#include <numeric>

#include "container/devices.h"
#include "container/init.h"
#include "container/workload.h"
#include "executor/host/policy_enforcement.h"
#include "executor/host/stage_mounts.h"
#include "executor/network/policing.h"
#include "executor/ps.h"
#include "protocol/start.h"

namespace runcell::executor {
namespace {

container::Workload workload_of(const Subject& subject, const Launch& launch, const oci::Process& process) {
    container::Workload workload{process, launch.seccomp, launch.spec.personality,
                                 launch.new_keyring ? subject.id : ""};
    workload.memory_policy = launch.spec.memory_policy;
    workload.descriptors.resize(launch.descriptors);
    std::iota(workload.descriptors.begin(), workload.descriptors.end(), 0);
    return workload;
}

container::Inside becoming(const container::Workload& workload) {
    return [&](Channel& parent, Fd proc) {
        return container::become_workload(workload, parent, std::move(proc));
    };
}

Pending when_ready(Child child, bool terminal) {
    protocol::await_ready(child.channel);
    Fd master = terminal ? child.channel.take_fd() : Fd();
    return {std::move(child), std::move(master)};
}

[[noreturn]] void refuse_checkpoints() {
    fail("the host executor has no checkpoints: they take a VM on --accel kvm");
}

class HostExecutor final : public Executor {
public:
    void checkpoint(const Subject&, const Checkpointing&) override { refuse_checkpoints(); }

    Pending exec(const Subject& subject, const Process& first, const Launch& launch,
                 const Json& document) override {
        const oci::Process process = oci::parse_process(Field(document, "process"));
        if (policy_in_force(subject.folder).type() != Json::Type::null) check_can_be_policed(process);
        const container::Workload workload = workload_of(subject, launch, process);
        container::Cgroup cgroup = subject.cgroup.below(launch.cgroups);
        return when_ready(container::join_container(first, cgroup, process, becoming(workload)),
                          process.terminal);
    }

    bool shares_kernel() const override { return true; }
    bool records_own_exit() const override { return false; }
    std::string explain_loss(const Subject&) override { return {}; }

    void kill(const Subject& subject, const Process& first, int signal, bool all) override {
        if (all && !subject.cgroup.hierarchies().empty()) return subject.cgroup.signal_all(signal);
        if (!first.signal(signal)) fail("container not running");
    }

    void pause(const Subject& subject) override { subject.cgroup.freeze(); }
    void resume(const Subject& subject) override { subject.cgroup.thaw(); }

    void update(const Subject& subject, const Json& document) override {
        subject.cgroup.update(
            container::with_standard_device_rules_if_any(oci::parse_resources(Field(document))));
    }

    Json stats(const Subject& subject) override { return subject.cgroup.stats(); }
    std::uint64_t oom_kills(const Subject& subject) override { return subject.cgroup.oom_kills(); }

    std::string process_table(const Subject&, const std::vector<pid_t>& host_pids,
                              const std::vector<std::string>& ps_options) override {
        return ps_lines_of(host_pids, ps_options);
    }

    Json to_json() const override { return Json::object({{"name", "host"}}); }
};

class HostLauncher final : public Launcher {
public:
    oci::Resources admit(const oci::Spec& spec, const std::string&) override {
        return container::with_standard_device_rules(spec.resources);
    }

    std::int64_t admit_checkpoint(const oci::Spec&, const Restoration&) override { refuse_checkpoints(); }

    std::unique_ptr<Executor> make_executor() const override { return make_host_executor(); }

    Pending create(const Subject& subject, const Launch& launch, const Creation& creation) override {
        container::Workload workload = workload_of(subject, launch, launch.spec.process);
        workload.owns_console = true;
        workload.start_hooks = launch.spec.hooks.start_container;
        workload.start_listener = creation.start_listener.get();
        const StageMounts stages(launch.spec, creation);
        const std::optional<oci::Spec> under_policy =
            creation.policy ? std::optional(policed(launch.spec)) : std::nullopt;
        const container::InitOptions options{
            .no_pivot = creation.no_pivot,
            .staged_mount = [&](const oci::Mount& mount) { return stages.mount_for(mount); }};
        container::Init init(under_policy ? *under_policy : launch.spec, subject.cgroup, options,
                             becoming(workload));
        creation.on_first_process(init.child().process);
        init.wait_for_mounts();
        stages.hold_mounts_of(init.child().process);
        if (under_policy) enforce_policy(launch.spec, subject, creation, init.child().process);
        init.proceed(creation.on_mounted());
        return when_ready(std::move(init.child()), launch.spec.process.terminal);
    }
};

}  // namespace

std::unique_ptr<Launcher> make_host_launcher() {
    return std::make_unique<HostLauncher>();
}

std::unique_ptr<Executor> make_host_executor() {
    return std::make_unique<HostExecutor>();
}

}  // namespace runcell::executor
