#include "executor/vm/vm_executor.h"

#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "base/phases.h"
#include "container/cgroup/folders.h"
#include "executor/policing.h"
#include "executor/ps.h"
#include "executor/vm/checkpoint/restoring.h"
#include "executor/vm/checkpoint/saving.h"
#include "executor/vm/guest_link.h"
#include "executor/vm/guest_reports.h"
#include "executor/vm/host_side.h"
#include "executor/vm/launch.h"
#include "executor/vm/memory_use.h"
#include "executor/vm/oom_witness.h"
#include "executor/vm/pause.h"
#include "executor/vm/pod.h"
#include "executor/vm/sizing.h"
#include "executor/vm/template_cache.h"
#include "executor/vm/update.h"
#include "protocol/division.h"
#include "vmm/kvm/support.h"

namespace runcell::executor {
namespace vm {
namespace {

std::optional<std::uint64_t> period_in_force(const cgroup::Folders& folders) {
    const std::optional<std::string> both = folders.read("cpu.max");
    return both ? parse_number<std::uint64_t>(split(*both, ' ').back())
                : folders.read_number("cpu.cfs_period_us");
}

void require_kvm(Accelerator accelerator) {
    if (accelerator != Accelerator::kvm)
        fail("the software accelerator has no checkpoints: they take --accel kvm");
}

class VmExecutor final : public Executor {
public:
    VmExecutor(VmSettings settings, const Field& recorded) : settings_(std::move(settings)) {
        if (!recorded) return;
        read_machine(recorded);
        settings_.guest_timeout = std::chrono::seconds(recorded["guestTimeoutSeconds"].as<unsigned>());
        firmware_ = recorded["firmware"].or_else<std::string>();
        if (const Field first = recorded["joined"])
            first_ = {first["id"].as<std::string>(), first["cgroup"].json()};
    }

    Json to_json() const override {
        Json record = Json::object({{"name", "vm"},
                                    {"accelerator", name_of(accelerator_)},
                                    {"memoryMiB", size_.memory_mib},
                                    {"cpus", size_.cpus},
                                    {"guestTimeoutSeconds", settings_.guest_timeout.count()}});
        if (!firmware_.empty()) record["firmware"] = firmware_;
        if (first_) record["joined"] = Json::object({{"id", first_->id}, {"cgroup", first_->cgroup}});
        return record;
    }

    oci::Resources admit(const oci::Spec& spec, const std::string& state_root) override {
        pod_ = find_pod(state_root, spec.namespaces, settings_.guest_timeout);
        check_suits_vm(spec, pod_.has_value());
        if (pod_ && origin_)
            fail("a checkpoint is a whole VM, and cannot join that of container {}", pod_->notice.id);
        if (pod_) return admit_member(spec, *pod_);
        if (!origin_) check_firmware(settings_);
        size_ = origin_ ? origin_->image.size() : size_for(spec, settings_);
        accelerator_ = origin_ ? Accelerator::kvm : choose_accelerator(settings_);
        firmware_ = name_firmware(settings_);
        oci::Resources resources = host_resources(spec.resources, size_, accelerator_);
        // Set once the guest is up: a small one would stretch the boot past its deadline.
        resources.cpu.quota.reset();
        resources.cpu.burst.reset();
        return resources;
    }

    std::int64_t admit_checkpoint(const oci::Spec& spec, const Restoration& plan) override {
        require_kvm(settings_.accelerator.value_or(Accelerator::kvm));
        return origin_.emplace(plan, spec, settings_).image.index().staged_since_ns;
    }

    void checkpoint(const Subject& subject, const Checkpointing& plan) override {
        require_kvm(accelerator_);
        if (first_) fail("it is in the VM of container {}, and a pod cannot be checkpointed", first_->id);
        if (plan.spec.process.with_init) fail("a command of `try` has no bundle to be restored with");
        ImageWriter image(plan.image_folder);
        image.index = {size_.memory_mib, size_.cpus, vmm::kvm::describe_processor(), firmware_};
        take_checkpoint(link(subject), subject, plan, image);
    }

    Pending create(const Subject& subject, const Launch& launch, const Creation& creation) override {
        if (pod_) {
            if (creation.policy && policy_in_force(pod_->folder).dump() != creation.policy->to_json().dump())
                fail(
                    "the network policy cannot be enforced: the VM of container {}, which this one would "
                    "join, has another or none",
                    first_->id);
            link_to_monitor(*pod_, subject.folder);
            return launch_member(link(subject), subject, launch, creation);
        }
        Pending pending = start_vm(subject, launch, creation);
        const oci::Cpu& cpu = launch.spec.resources.cpu;
        if (cpu.quota || cpu.burst)
            subject.cgroup.update({.cpu = {.quota = cpu.quota, .burst = cpu.burst, .period = cpu.period}});
        post_notice(subject, pending.child.process, launch.spec.namespaces, to_json());
        return pending;
    }

    Pending exec(const Subject& subject, const Process& first, const Launch& launch,
                 const Json& process) override {
        if (first_ && is_vm_paused(subject))
            fail("container {}, whose VM this one is in, is paused", first_->id);
        return launch_process(link(subject), subject, first, launch, process);
    }

    bool shares_kernel() const override { return false; }
    bool records_own_exit() const override { return true; }

    std::string explain_loss(const Subject& subject) override {
        std::string fault = read_fault(subject.folder);
        if (!fault.empty()) return fault;
        return first_ ? format("its VM ended with container {}", first_->id)
                      : "the VM's monitor was killed, or its guest hung up";
    }

    void kill(const Subject& subject, const Process& first, int signal, bool all) override {
        const bool vm_paused = is_vm_paused(subject);
        // Only its first container may thaw a VM, which wrote its mappings back when it was paused.
        if (signal == SIGKILL && !(first_ && vm_paused))
            return kill_through_guest(subject, first, all, settings_.guest_timeout);
        // The stand-in relays all that it can catch, and does so later if it is frozen now.
        const bool frozen = vm_paused || subject.cgroup.frozen();
        if (frozen || (!all && signal != SIGSTOP)) {
            if (frozen && signal == SIGSTOP) fail("cannot send SIGSTOP to a paused container in a VM");
            if (!first.signal(signal)) fail("container not running");
            return;
        }
        ask<Done>(subject, protocol::SignalContainer{subject.id, signal, all});
    }

    void pause(const Subject& subject) override {
        if (!first_) return pause_vm(subject, settings_.guest_timeout);
        pause_member(subject, settings_.guest_timeout, [&] { return is_vm_paused(subject); });
    }

    void resume(const Subject& subject) override {
        if (!first_) return resume_vm(subject, settings_.guest_timeout);
        resume_member(subject, settings_.guest_timeout, [&] { return is_vm_paused(subject); });
    }

    void update(const Subject& subject, const Json& document) override {
        const oci::Resources resources = oci::parse_resources(Field(document));
        check_fits(resources, size_, period_in_force({subject.cgroup.hierarchies()}));
        if (first_) check_suits_member(resources);
        // With a limit from the start, the annotation was checked then.
        if (const auto limit = memory_limit(resources);
            limit && !first_ && !memory_limit_in(subject.cgroup.stats()))
            check_annotation_allowed(subject.annotations, *limit, settings_);
        apply_update(
            {subject, link(subject), document,
             first_ ? member_host_resources(resources) : host_resources(resources, size_, accelerator_),
             first_ ? std::nullopt : std::optional(size_), [&] { return is_vm_paused(subject); }});
    }

    // The host knows what the VM costs. Only the guest knows its processes, and what each member uses.
    Json stats(const Subject& subject) override {
        Json stats = subject.cgroup.stats();
        if (is_vm_paused(subject)) return stats;
        const Json inside = parse_statistics(ask<std::string>(subject, protocol::ReadStats{subject.id}));
        for (const char* section : {"memory", "pids"}) stats[section] = Field(inside)[section].json();
        if (first_) stats["cpu"] = Field(inside)["cpu"].json();
        return stats;
    }

    std::uint64_t oom_kills(const Subject& subject) override {
        const Fd file = open_if_exists(oom_file, O_RDONLY, subject.folder.get());
        // The witness repeats the guest's on the host.
        return std::max<std::uint64_t>(subject.cgroup.oom_kills(), file ? status_of(file).st_size : 0);
    }

    // Options are for the host's ps, which knows only the host's side of the VM. So does a paused VM.
    std::string process_table(const Subject& subject, const std::vector<pid_t>& host_pids,
                              const std::vector<std::string>& ps_options) override {
        const bool plain = ps_options.empty() || ps_options == std::vector<std::string>{"-ef"};
        if (!plain || is_vm_paused(subject)) return ps_lines_of(host_pids, ps_options);
        return table_of(
            ask<std::vector<protocol::ProcessEntry>>(subject, protocol::ListProcesses{subject.id}));
    }

private:
    struct First {
        std::string id;
        Json cgroup;
    };

    static std::string_view name_of(Accelerator accelerator) {
        return accelerators[static_cast<int>(accelerator)].name;
    }

    void read_machine(const Field& recorded) {
        accelerator_ = recorded["accelerator"].one_of(accelerators, "accelerator");
        size_ = {recorded["memoryMiB"].as<std::uint64_t>(), recorded["cpus"].as<unsigned>()};
    }

    oci::Resources admit_member(const oci::Spec& spec, const Pod& pod) {
        read_machine(Field(pod.notice.executor));
        first_ = {pod.notice.id, pod.notice.cgroup};
        if (settings_.accelerator.value_or(accelerator_) != accelerator_)
            fail("the VM of container {}, which this one would join, runs on {}", pod.notice.id,
                 name_of(accelerator_));
        check_suits_pod(spec, pod);
        within("linux.resources", [&] { check_fits(spec.resources, size_, std::nullopt); });
        return member_host_resources(spec.resources);
    }

    bool is_vm_paused(const Subject& subject) const {
        return first_ ? container::Cgroup::from_json(Field(first_->cgroup)).frozen()
                      : subject.cgroup.frozen();
    }

    Pending start_vm(const Subject& subject, const Launch& launch, const Creation& creation) const {
        TemplateCache templates(settings_, size_);
        const bool from_template = accelerator_ == Accelerator::kvm && !settings_.cold_boot && !origin_;
        const Fd saved = from_template ? templates.obtain() : Fd();
        phases::end("template");
        try {
            return launch_container({settings_, accelerator_, size_, saved, launch.spec.process, origin_,
                                     pod_memory_limit(launch.spec)},
                                    subject, launch, creation);
        } catch (const GuestFailed&) {
            templates.discard();
            throw;
        }
    }

    GuestLink link(const Subject& subject) const { return {subject.folder, settings_.guest_timeout}; }

    template <class Reply>
    Reply ask(const Subject& subject, const protocol::Request& request) const {
        return within("ask the guest", [&] { return link(subject).ask_guest<Reply>(request); });
    }

    VmSettings settings_;
    Accelerator accelerator_ = Accelerator::kvm;
    VmSize size_;
    std::optional<First> first_;  // The container that started the VM, if this is a member.
    std::string firmware_;

    // Between admit and create.
    std::optional<Pod> pod_;
    std::optional<Origin> origin_;
};

}  // namespace
}  // namespace vm

std::unique_ptr<Executor> make_vm_executor(const vm::VmSettings& settings, const Field& recorded) {
    return std::make_unique<vm::VmExecutor>(settings, recorded);
}

}  // namespace runcell::executor
