#include "executor/vm/launch/launcher.h"

#include "base/phases.h"
#include "executor/network/namespace.h"
#include "executor/network/policing.h"
#include "executor/vm/host_size.h"
#include "executor/vm/launch/admission.h"
#include "executor/vm/launch/launch.h"
#include "executor/vm/launch/pod.h"
#include "executor/vm/launch/pod_cpus.h"
#include "executor/vm/supervisor/duties.h"
#include "executor/vm/templates/cache.h"
#include "executor/vm/vm_executor.h"

namespace runcell::executor::vm {
namespace {

// A container gets a new VM, a clone of a checkpoint's, or a place in its pod's.
class VmLauncher final : public Launcher {
public:
    explicit VmLauncher(const VmSettings& settings) : settings_(settings) {}

    std::int64_t admit_checkpoint(const oci::Spec& spec, const Restoration& plan) override {
        require_checkpoints(settings_.accelerator.value_or(Accelerator::kvm));
        return origin_.emplace(plan, spec, settings_).image.index().staged_since_ns;
    }

    void trim(oci::Spec& spec, Json& config) const override { leave_out_host_devices(spec, config); }

    bool needs_sandbox(const oci::Spec& spec, const std::string& state_root) override {
        if (!joins_pinned_ipc(spec.namespaces)) return false;
        pod_ = find_pod(state_root, spec.namespaces, settings_.guest_timeout);
        return !pod_;
    }

    oci::Resources admit(const oci::Spec& spec, const std::string& state_root) override {
        if (!pod_) pod_ = find_pod(state_root, spec.namespaces, settings_.guest_timeout);
        check_suits_vm(spec, pod_.has_value());
        if (pod_ && origin_)
            fail("a checkpoint is a whole VM, and cannot join that of container {}", pod_->notice.id);
        return pod_ ? admit_member(spec, *pod_) : admit_first(spec);
    }

    std::unique_ptr<Executor> make_executor() const override { return make_vm_executor(settings_, vm_); }

    Pending create(const Subject& subject, const Launch& launch, const Creation& creation) override {
        if (pod_) return join_vm(subject, launch, creation);
        Pending pending = start_vm(subject, launch, creation);
        const oci::Cpu& cpu = launch.spec.resources.cpu;
        if (cpu.quota || cpu.burst)
            subject.cgroup.update({.cpu = {.quota = cpu.quota, .burst = cpu.burst, .period = cpu.period}});
        post_notice(subject, pending.child.process, launch.spec, vm_.to_json());
        return pending;
    }

    bool has_duties() const override { return true; }

    std::unique_ptr<Duties> take_up_duties(const SupervisorContext& context) const override {
        if (pod_) return take_up_vm_duties(context, {0, member_host_memory}, std::nullopt);
        return take_up_vm_duties(context, unlimited_memory_, network_);
    }

private:
    oci::Resources admit_first(const oci::Spec& spec) {
        if (!origin_) check_firmware(settings_);
        const HostSize host = size_of_host();
        vm_.size = origin_                      ? origin_->size
                   : kernel_can_grow(settings_) ? size_for(spec, settings_, host)
                                                : fixed_size_for(spec, settings_, host);
        vm_.accelerator = origin_ ? Accelerator::kvm : choose_accelerator(settings_);
        vm_.guest_timeout = settings_.guest_timeout;
        vm_.firmware = name_firmware(settings_);
        vm_.is_labelled = !spec.process.selinux_label.empty();
        network_.has_present_guest = vm_.size.grows;
        network_.is_hosts = is_on_host_network(spec.namespaces);
        network_.is_runtimes_own = is_runtimes_own(spec.namespaces);
        const std::uint64_t taken_mib = origin_ ? origin_->image.index().memory_mib : 0;
        budget_ = budget_for(vm_.accelerator, vm_.size, memory_limit(spec.resources), taken_mib);
        vm_.shown = shown_at_first(spec, settings_, vm_.size, host);
        const std::uint64_t usual = vm_.shown.memory_mib * mebibyte;
        unlimited_memory_ = {usual, budget_for(vm_.accelerator, vm_.size, usual, taken_mib).overhead()};
        oci::Resources resources = host_resources(spec.resources, budget_);
        // Set once the guest is up: a small one would stretch the boot past its deadline.
        resources.cpu.quota.reset();
        resources.cpu.burst.reset();
        return resources;
    }

    oci::Resources admit_member(const oci::Spec& spec, const Pod& pod) {
        const VmState joined = VmState::from_json(Field(pod.notice.executor));
        vm_ = {joined.accelerator,
               joined.size,
               settings_.guest_timeout,
               "",
               joined.shown,
               VmState::First{pod.notice.id, pod.notice.cgroup},
               joined.is_labelled};
        if (settings_.accelerator.value_or(vm_.accelerator) != vm_.accelerator)
            fail("the VM of container {}, which this one would join, runs on {}", pod.notice.id,
                 name_of(vm_.accelerator));
        check_suits_pod(spec, pod);
        within("linux.resources", [&] { check_fits(spec.resources, vm_.size, std::nullopt); });
        return member_host_resources(spec.resources);
    }

    Pending start_vm(const Subject& subject, const Launch& launch, const Creation& creation) const {
        TemplateCache templates(settings_, vm_.size);
        const bool from_template = vm_.accelerator == Accelerator::kvm && !settings_.cold_boot && !origin_;
        const Fd saved = from_template ? templates.obtain() : Fd();
        phases::end("template");
        try {
            return launch_container(
                {settings_, budget_, saved, launch.spec, origin_, pod_memory_limit(launch.spec)}, network_,
                subject, launch, creation);
        } catch (const GuestFailed&) {
            templates.discard();
            throw;
        }
    }

    Pending join_vm(const Subject& subject, const Launch& launch, const Creation& creation) const {
        if (creation.policy && policy_in_force(pod_->folder).dump() != creation.policy->to_json().dump()) {
            fail(
                "the network policy cannot be enforced: the VM of container {}, which this one would "
                "join, has another or none",
                pod_->notice.id);
        }
        link_to_monitor(*pod_, subject.folder);
        claim_cpus(subject.folder, launch.spec.resources.cpu.cpus);
        return launch_member({subject.folder, vm_.guest_timeout}, subject, launch, creation);
    }

    const VmSettings& settings_;
    VmState vm_;
    Budget budget_{};
    VmMemory unlimited_memory_;
    NetworkPlace network_;
    std::optional<Pod> pod_;
    std::optional<RestoreSource> origin_;
};

}  // namespace

std::unique_ptr<Launcher> make_vm_launcher(const VmSettings& settings) {
    return std::make_unique<VmLauncher>(settings);
}

}  // namespace runcell::executor::vm
