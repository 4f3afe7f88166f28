#include "executor/vm/vm_executor.h"

#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "container/cgroup/folders.h"
#include "container/selinux.h"
#include "executor/ps.h"
#include "executor/vm/checkpoint/saving.h"
#include "executor/vm/control/guest_link.h"
#include "executor/vm/control/guest_reports.h"
#include "executor/vm/control/likenesses.h"
#include "executor/vm/control/pause.h"
#include "executor/vm/control/update.h"
#include "executor/vm/launch/launch.h"
#include "executor/vm/launch/pod.h"
#include "executor/vm/memory_use.h"
#include "executor/vm/plan/sizing.h"
#include "executor/vm/supervisor/oom_events.h"
#include "vmm/kvm/support.h"

namespace runcell::executor::vm {
namespace {

std::optional<std::uint64_t> period_in_force(const cgroup::Folders& folders) {
    const std::optional<std::string> both = folders.read("cpu.max");
    return both ? parse_number<std::uint64_t>(split(*both, ' ').back())
                : folders.read_number("cpu.cfs_period_us");
}

class VmExecutor final : public Executor {
public:
    VmExecutor(VmSettings settings, VmState state) : settings_(std::move(settings)), vm_(std::move(state)) {
        if (vm_.is_labelled) container::selinux::drop_categories();
    }

    Json to_json() const override { return vm_.to_json(); }

    void checkpoint(const Subject& subject, const Checkpointing& plan) override {
        require_checkpoints(vm_.accelerator);
        if (vm_.first)
            fail("it is in the VM of container {}, and a pod cannot be checkpointed", vm_.first->id);
        if (plan.spec.process.with_init) fail("a command of `try` has no bundle to be restored with");
        snapshot::ImageWriter image(plan.image_folder);
        image.index = {vm_.size.memory_mib, vm_.size.cpus, vmm::kvm::describe_processor(), vm_.firmware};
        image.index.grows = vm_.size.grows;
        take_checkpoint(link(subject), subject, plan, image);
    }

    Pending exec(const Subject& subject, const Process& first, const Launch& launch,
                 const Json& process) override {
        if (vm_.first && is_vm_paused(subject))
            fail("container {}, whose VM this one is in, is paused", vm_.first->id);
        return launch_process(link(subject), subject, first, launch, process);
    }

    bool shares_kernel() const override { return false; }
    bool records_own_exit() const override { return true; }

    std::string explain_loss(const Subject& subject) override {
        std::string fault = read_fault(subject.folder);
        if (!fault.empty()) return fault;
        return vm_.first ? format("the VM that container {} started has ended", vm_.first->id)
                         : "the VM's monitor was killed, or its guest hung up";
    }

    void kill(const Subject& subject, const Process& first, int signal, bool all) override {
        const bool vm_paused = is_vm_paused(subject);
        // Only its first container may thaw a VM, which wrote its mappings back when it was paused.
        if (signal == SIGKILL && !(vm_.first && vm_paused))
            return kill_through_guest(subject, first, all, vm_.guest_timeout);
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
        if (!vm_.first) return pause_vm(subject, vm_.guest_timeout);
        pause_member(subject, vm_.guest_timeout, [&] { return is_vm_paused(subject); });
    }

    void resume(const Subject& subject) override {
        if (!vm_.first) return resume_vm(subject, vm_.guest_timeout);
        resume_member(subject, vm_.guest_timeout, [&] { return is_vm_paused(subject); });
    }

    void update(const Subject& subject, const Json& document) override {
        const oci::Resources resources = oci::parse_resources(Field(document));
        check_fits(resources, vm_.size, period_in_force({subject.cgroup.hierarchies()}));
        if (vm_.first) check_suits_member(resources);
        // With a limit from the start, the annotation was checked then.
        if (const auto limit = memory_limit(resources);
            limit && !vm_.size.grows && !vm_.first && !memory_limit_in(subject.cgroup.stats()))
            check_annotation_allowed(subject.annotations, *limit, settings_);
        const Update update{subject, link(subject), document, [&] { return is_vm_paused(subject); }};
        vm_.first ? update_member(update)
                  : update_vm(update, BudgetFile(subject.folder, vm_.accelerator, vm_.size));
    }

    // The host knows what the VM costs. Only the guest knows its processes, and what each member uses.
    Json stats(const Subject& subject) override {
        Json stats = subject.cgroup.stats();
        if (is_vm_paused(subject)) return stats;
        const Json inside = parse_statistics(ask<std::string>(subject, protocol::ReadStats{subject.id}));
        for (const char* section : {"memory", "pids"}) stats[section] = Field(inside)[section].json();
        if (vm_.first) stats["cpu"] = Field(inside)["cpu"].json();
        return stats;
    }

    std::uint64_t oom_kills(const Subject& subject) override {
        const Fd file = open_if_exists(oom_file, O_RDONLY, subject.folder.get());
        // The guest's are repeated on the host.
        return std::max<std::uint64_t>(subject.cgroup.oom_kills(), file ? status_of(file).st_size : 0);
    }

    std::vector<pid_t> listed_pids(const Subject& subject, const Process& first,
                                   std::vector<pid_t> host_pids) override {
        if (is_vm_paused(subject) || subject.cgroup.frozen()) return host_pids;
        return make_likenesses(
            subject, first,
            ask<std::vector<protocol::ProcessEntry>>(subject, protocol::ListProcesses{subject.id}));
    }

    bool is_outlived(const Subject& subject) override { return !vm_.first && has_members(subject.folder); }
    void note_move(const Subject& subject) override { repost_notice(subject); }

    // Options are for the host's ps, which knows only the host's side of the VM. So does a paused VM.
    std::string process_table(const Subject& subject, const std::vector<pid_t>& host_pids,
                              const std::vector<std::string>& ps_options) override {
        const bool plain = ps_options.empty() || ps_options == std::vector<std::string>{"-ef"};
        if (!plain || is_vm_paused(subject)) return ps_lines_of(host_pids, ps_options);
        return table_of(
            ask<std::vector<protocol::ProcessEntry>>(subject, protocol::ListProcesses{subject.id}));
    }

private:
    bool is_vm_paused(const Subject& subject) const {
        return vm_.first ? container::Cgroup::from_json(Field(vm_.first->cgroup)).frozen()
                         : subject.cgroup.frozen();
    }

    GuestLink link(const Subject& subject) const { return {subject.folder, vm_.guest_timeout}; }

    template <class Reply>
    Reply ask(const Subject& subject, const protocol::Request& request) const {
        return within("ask the guest", [&] { return link(subject).ask_guest<Reply>(request); });
    }

    VmSettings settings_;
    VmState vm_;
};

}  // namespace

std::unique_ptr<Executor> make_vm_executor(const VmSettings& settings, VmState state) {
    return std::make_unique<VmExecutor>(settings, std::move(state));
}

}  // namespace runcell::executor::vm
