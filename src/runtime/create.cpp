#include "runtime/create.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/clock.h"
#include "base/file.h"
#include "base/kernel.h"
#include "base/log.h"
#include "base/path.h"
#include "base/phases.h"
#include "base/socket.h"
#include "container/cgroup/systemd.h"
#include "container/hooks.h"
#include "container/user_namespace.h"
#include "executor/host/host_executor.h"
#include "executor/vm/launch/launcher.h"
#include "records/receipt.h"
#include "runtime/container.h"
#include "runtime/exit_recorder.h"
#include "runtime/foreground.h"
#include "runtime/preflight.h"
#include "runtime/supervisor.h"
#include "runtime/vm_holder.h"
#include "stage/making.h"

namespace runcell::runtime {

// Takes a bundle to a container that waits to be started.
class Creator {
public:
    // Reads and checks everything, and changes nothing unless its pod needs a VM.
    Creator(const Settings& settings, const CreateOptions& options) : settings_(settings), options_(options) {
        if (!options.holds_vm) StateFolder::check_id(options.id);
        if (const std::string path = options.bundle + "/config.json"; ::access(path.c_str(), F_OK) < 0)
            fail("{}: {}; name the bundle's folder with --bundle, or write a config with `runcell spec`",
                 path, describe_errno(errno));
        bundle_ = within("bundle", [&] { return real_path(options.bundle); });
        config_ = Json::load(bundle_ + "/config.json");
        spec_ = within("config.json", [&] { return oci::parse_spec(config_, bundle_); });
        for (const std::string& variable : options.environment) {
            spec_.process.env.push_back(variable);
            config_["process"]["env"].push_back(variable);
        }
        launcher_ = settings.executor == ExecutorKind::host ? executor::make_host_launcher()
                                                            : executor::vm::make_vm_launcher(settings.vm);
        launcher_->trim(spec_, config_);
        check_spec(spec_);
        stage::check_staged_mounts(spec_);
        strip_root_from_destinations(spec_, config_);
        options.handover.check(spec_.process.terminal);
        if (options.restoration) stages_.since_ns = launcher_->admit_checkpoint(spec_, *options.restoration);
        if (!options.holds_vm && !options.restoration && launcher_->needs_sandbox(spec_, settings.root))
            sandbox_.emplace(settings, config_);
        resources_ = launcher_->admit(spec_, settings.root);
        executor_ = launcher_->make_executor();
        seccomp_ = seccomp_filter_for(spec_, settings);
        phases::end("config");
    }

    bool needs_exit_recorder() const { return !executor_->records_own_exit(); }

    // `before_commit` runs when the process is ready, and can still fail the whole creation.
    Container& create(
        bool supervisor_records_exit, const std::function<void()>& before_commit = [] {}) {
        begin_run();
        const Supervision plan{settings_,
                               options_.id,
                               spec_,
                               *launcher_,
                               run_,
                               options_.timeout,
                               options_.ends_with_command,
                               supervisor_records_exit};
        if (plan.is_needed()) supervisor_.emplace(plan);
        phases::end(run_ ? "record" : "supervisor");
        std::optional<StateFolder::Lock> lock;
        try {
            lock.emplace(claim());
            launch();
            if (!options_.handover.console_socket.empty()) options_.handover.send_terminal(pending_.terminal);
            before_commit();
            commit();
        } catch (const std::exception& error) {
            if (supervisor_) supervisor_->report_failure(error.what());
            undo();
            throw;
        }
        sandbox_.reset();
        return container();
    }

    const Process& process() const { return pending_.child.process; }
    Fd take_terminal() { return std::move(pending_.terminal); }
    const Fd& exit_file() const { return exit_file_; }
    void close_exit_file() { exit_file_ = Fd(); }

    // Children that a lasting caller would otherwise leave as zombies.
    void reap_helpers() {
        if (container_ && is_vm_holder(container().stored().id)) return;  // They serve its members.
        for (const Process& helper : helpers_) helper.reap();
        if (supervisor_) supervisor_->await_end_of_work();
    }

private:
    Container& container() { return *container_; }
    void save() { container().folder().write_state(container().stored()); }

    void begin_run() {
        const bool staged = std::ranges::any_of(spec_.mounts, &oci::Mount::staged);
        if (!staged && !settings_.records_every_run) return;
        const auto now = wall_time();
        Json record =
            records::opening_record(settings_, {options_.id, spec_, bundle_, options_.timeout}, now);
        if (staged && options_.restoration) record["stagedSinceNs"] = stages_.since_ns;
        options_.add_to_record(record);
        run_ = within("record the run",
                      [&] { return records::Run::begin(settings_.records, options_.id, now, record); });
        if (staged)
            stages_ = {join_path(settings_.records, run_->stage_folder_name()),
                       options_.restoration ? stages_.since_ns : now.count()};
    }

    void commit() {
        const Json isolation =
            run_ ? records::isolation_observed(pending_, container().executor().shares_kernel()) : Json();
        if (run_) within("record the run", [&] { supervisor_->await_durable_record(); });
        container().stored_.creator.reset();
        save();
        options_.handover.announce(process());
        pending_.child.channel.send(Done{});
        phases::end("commit");
        if (supervisor_) supervisor_->hand_over({wall_time().count(), isolation.dump(), phases::recorded()});
    }

    StateFolder::Lock claim() {
        auto [folder, lock] = StateFolder::claim(settings_.root, options_.id);
        try {
            container::Cgroup cgroup =
                container::Cgroup::locate({options_.id, spec_.cgroups_path, settings_.systemd_cgroup,
                                           settings_.rootless.value_or(container::is_rootless())},
                                          cgroup::systemd_driver());
            StoredState stored{.id = options_.id,
                               .bundle = bundle_,
                               .rootfs = spec_.root,
                               .created = format_time(wall_time()),
                               .annotations = spec_.annotations,
                               .new_keyring = options_.new_keyring,
                               .executor = executor_->to_json(),
                               .cgroup = cgroup.to_json(),
                               .stages = stages_,
                               .boot_id = current_boot_id(),
                               .creator = ProcessMark::of(::getpid())};
            if (supervisor_) stored.supervisor = ProcessMark::of(supervisor_->process().pid());
            folder.write_state(stored);  // Before anything exists that `delete` would have to find.
            container_ = std::make_unique<Container>(std::move(folder), std::move(stored), std::move(cgroup),
                                                     std::move(executor_));
        } catch (...) {
            folder.remove();
            throw;
        }
        return std::move(lock);
    }

    void launch() {
        StoredState& stored = container().stored_;
        const executor::Subject subject = container().subject();
        container().folder().write_config(config_);
        container().spec_ = spec_;
        phases::end("state");
        subject.cgroup.create(resources_);
        stored.cgroup = subject.cgroup.to_json();
        phases::end("cgroup");
        std::vector<executor::Stage> stages =
            run_ ? stage::make_stages(settings_, *run_, spec_) : std::vector<executor::Stage>();
        if (run_) options_.complete_stages(*run_, stages);
        if (!stages.empty()) phases::end("stages");

        exit_file_ = executor::create_exit_file(subject.folder);
        const Fd start_listener = listen_at(subject.folder, StateFolder::start_socket);
        // Hooks with relative paths, and some that read config.json, expect this.
        check(::chdir(bundle_.c_str()), "enter", bundle_);

        const executor::Creation creation{
            .config = config_,
            .no_pivot = options_.no_pivot,
            .ends_with_command = options_.ends_with_command,
            .start_listener = start_listener,
            .exit_file = exit_file_,
            .stages = stages,
            .policy = settings_.policy,
            .secret_proxy = options_.secret_proxy,
            .on_first_process =
                [&](const Process& first) {
                    first_ = first.share();
                    stored.process = ProcessMark::of(first.pid());
                    if (supervisor_) supervisor_->introduce(first, exit_file_);
                },
            .on_helper =
                [&](const Process& helper) {
                    helpers_.push_back(helper.share());
                    stored.helpers.push_back(ProcessMark::of(helper.pid()));
                },
            .on_mounted = [&] { return run_runtime_hooks(); },
            .hand_to_supervisor =
                [&](const std::vector<int>& held) { supervisor_.value().hand_duties(subject, held); }};
        const int descriptors = 3 + options_.handover.preserved_descriptors;
        pending_ = launcher_->create(subject, {spec_, seccomp_, options_.new_keyring, descriptors}, creation);
        phases::end("set-up");
    }

    std::string run_runtime_hooks() {
        phases::end("mounts");
        container().cgroup_.settle();
        const StoredState& stored = container().stored();
        std::string state =
            oci::State{stored.id, oci::Status::creating, first_.pid(), bundle_, stored.annotations}
                .to_json()
                .dump();
        const oci::Hooks& hooks = spec_.hooks;
        if (!hooks.prestart.empty() || !hooks.create_runtime.empty()) save();
        container::run_hooks(hooks.prestart, state);
        container::run_hooks(hooks.create_runtime, state);
        phases::end("hooks");
        return state;
    }

    void undo() noexcept {
        try {
            if (container_) container().remove();
            if (first_.pid() != 0) first_.reap();
            reap_helpers();
        } catch (const std::exception& error) {
            log::warning(format("clean up: {}", error.what()));
        }
    }

    const Settings& settings_;
    const CreateOptions& options_;
    std::string bundle_;
    Json config_;
    oci::Spec spec_;
    oci::Resources resources_;
    container::SeccompFilter seccomp_;
    std::optional<PodSandbox> sandbox_;
    std::unique_ptr<executor::Launcher> launcher_;
    std::unique_ptr<executor::Executor> executor_;  // Until the container has it.

    std::unique_ptr<Container> container_;
    std::optional<records::Run> run_;
    executor::StageStore stages_;
    std::optional<Supervisor> supervisor_;
    Fd exit_file_;
    Process first_;
    std::vector<Process> helpers_;
    executor::Pending pending_;
};

namespace {

// A start that fails leaves no container behind, as in runc.
void start_or_destroy(Creator& creator, Container& container) {
    try {
        container.start();
    } catch (...) {
        creator.close_exit_file();
        container.destroy(true);
        throw;
    }
}

void create_detached(const Settings& settings, const CreateOptions& options, bool start) {
    Creator creator(settings, options);
    const auto create = [&](bool supervisor_records_exit) {
        Container& container = creator.create(supervisor_records_exit);
        if (start) start_or_destroy(creator, container);
    };
    if (!creator.needs_exit_recorder() || kernel_keeps_exit_status() || caller_adopts_orphans())
        return create(creator.needs_exit_recorder());

    Child parent = spawn({}, [&](Channel& caller) {
        // Until the container exists, killing the command must stop the work.
        check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the command's fate");
        create(false);
        check(::prctl(PR_SET_PDEATHSIG, 0), "outlive the command");
        stay_as_parent(creator.process(), creator.exit_file(), caller);
        return 0;
    });
    parent.channel.receive<Done>();
}

}  // namespace

void create_container(const Settings& settings, const CreateOptions& options) {
    create_detached(settings, options, false);
}

int run_container(const Settings& settings, const CreateOptions& options, bool keep) {
    if (options.handover.detach) {
        create_detached(settings, options, true);
        return 0;
    }
    Creator creator(settings, options);
    const bool records_exit = creator.needs_exit_recorder();
    std::optional<Foreground> foreground;
    Container& container = creator.create(
        false, [&] { foreground.emplace(creator.take_terminal(), options.ends_with_command); });
    const Fd exit_file = executor::open_exit_file(container.folder().fd());
    if (!records_exit) creator.close_exit_file();
    start_or_destroy(creator, container);

    int status = foreground.value().attend(creator.process());
    phases::end("workload");
    foreground.reset();
    if (records_exit) executor::write_exit_status(creator.exit_file(), {status});
    if (const auto exit = executor::await_exit_status(exit_file)) container.report_loss(*exit);
    status = container.status_after_deadline(status);
    if (keep) return status;
    try {
        container.destroy(true);
    } catch (const NoSuchContainer&) {
        // Somebody else deleted it, which is why it stopped.
    }
    creator.reap_helpers();
    return status;
}

}  // namespace runcell::runtime
