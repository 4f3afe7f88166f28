#include "runtime/container.h"

#include <pwd.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/file.h"
#include "base/kernel.h"
#include "base/log.h"
#include "base/phases.h"
#include "base/socket.h"
#include "container/cgroup/systemd.h"
#include "container/hooks.h"
#include "executor/host/host_executor.h"
#include "executor/ps.h"
#include "executor/vm/vm_executor.h"
#include "runtime/handover.h"
#include "runtime/supervisor.h"
#include "runtime/vm_holder.h"

namespace runcell::runtime {
namespace {

using namespace std::chrono_literals;
using oci::Status;

constexpr int killed = 128 + SIGKILL;
constexpr const char* deadline_file = "timed-out";

std::unique_ptr<executor::Executor> recorded_executor(const Settings& settings, const StoredState& stored) {
    const Field recorded(stored.executor, "executor");
    if (recorded["name"].one_of(executors, "executor") == ExecutorKind::host)
        return executor::make_host_executor();
    return executor::vm::make_vm_executor(settings.vm, executor::vm::VmState::from_json(recorded));
}

// The specification asks for a warning here, and for the rest to go on.
void run_poststop_hooks(const std::vector<oci::Hook>& hooks, const oci::State& state) {
    for (const oci::Hook& hook : hooks) {
        try {
            container::run_hooks({&hook, 1}, state.to_json().dump());
        } catch (const std::exception& error) {
            log::warning(error.what());
        }
    }
}

}  // namespace

Container::Container(const Settings& settings, const std::string& id)
    : folder_(StateFolder::open(settings.root, id)),
      stored_(folder_.read_state()),
      same_boot_(stored_.boot_id == current_boot_id()),
      executor_(recorded_executor(settings, stored_)) {
    // After a reboot a cgroup of the same name is somebody else's.
    if (same_boot_)
        cgroup_ = container::Cgroup::from_json(Field(stored_.cgroup, "cgroup"), cgroup::systemd_driver());
}

Container::Container(StateFolder folder, StoredState stored, container::Cgroup cgroup,
                     std::unique_ptr<executor::Executor> executor)
    : folder_(std::move(folder)),
      stored_(std::move(stored)),
      same_boot_(true),
      cgroup_(std::move(cgroup)),
      executor_(std::move(executor)) {}

const oci::Spec& Container::spec() const {
    if (!spec_) {
        const Json config = folder_.read_config();
        spec_ = config.type() == Json::Type::null ? oci::Spec{} : oci::parse_spec(config, stored_.bundle);
    }
    return *spec_;
}

std::optional<Process> Container::live(const std::optional<ProcessMark>& mark) const {
    std::optional<Process> process = mark && same_boot_ ? mark->find() : std::nullopt;
    if (process && process->wait_for_exit(0ms)) return std::nullopt;
    return process;
}

std::optional<Process> Container::live_process() const {
    return live(stored_.process);
}

Process Container::running_process() const {
    std::optional<Process> process = live_process();
    if (!process || stored_.creator) fail("container not running");
    return std::move(*process);
}

Status Container::status() const {
    if (stored_.creator) return live(stored_.creator) ? Status::creating : Status::stopped;
    if (!live_process()) return Status::stopped;
    if (cgroup_.frozen()) return Status::paused;
    return exists(StateFolder::start_socket, folder_.fd().get()) ? Status::created : Status::running;
}

oci::State Container::state() const {
    const Status now = status();
    const pid_t pid = now != Status::stopped && stored_.process ? stored_.process->pid : 0;
    return {stored_.id, now, pid, stored_.bundle, stored_.annotations};
}

Json Container::describe() const {
    Json description = state().to_json();
    const uid_t owner = status_of(folder_.fd()).st_uid;
    const passwd* user = ::getpwuid(owner);
    description["rootfs"] = stored_.rootfs;
    description["created"] = stored_.created;
    description["owner"] = user != nullptr ? std::string(user->pw_name) : format("#{}", owner);
    description["executor"] = stored_.executor;
    return description;
}

// Whoever held the lock before may have finished creating the container, or deleted it.
StateFolder::Lock Container::lock() {
    StateFolder::Lock lock = folder_.lock();
    const StoredState current = folder_.read_state();
    if (current.id != stored_.id) throw NoSuchContainer();  // Its folder has gone to its VM's holder.
    if (stored_.creator && same_boot_) {
        cgroup_ = container::Cgroup::from_json(Field(current.cgroup, "cgroup"), cgroup::systemd_driver());
    }
    if (stored_.creator) spec_.reset();  // It may not have been written then.
    stored_ = current;
    return lock;
}

void Container::start() {
    std::optional<StateFolder::Lock> held = lock();
    oci::State current = state();
    if (current.status == Status::stopped) fail("cannot start a container that has stopped");
    if (current.status == Status::running) fail("cannot start an already running container");
    if (current.status != Status::created)
        fail("cannot start a container in the {} state", oci::name_of(current.status));

    Channel waiting(connect_at(folder_.fd(), StateFolder::start_socket));
    // If this command dies from here on, the process sees the connection close, and ends.
    check(::unlinkat(folder_.fd().get(), StateFolder::start_socket, 0), "remove", StateFolder::start_socket);
    held.reset();
    release_process(waiting, current, current.pid, spec().seccomp_listener);
    phases::end("start");
    current.status = Status::running;
    try {
        container::run_hooks(spec().hooks.poststart, current.to_json().dump());
    } catch (const std::exception&) {
        end_processes();
        throw;
    }
}

void Container::kill(int signal, bool all) {
    // Only a pid namespace of its own makes the other processes die with the first.
    if (signal == SIGKILL && !all && executor_->shares_kernel())
        all = !spec().namespaces.creates(CLONE_NEWPID);
    if (all && status() == Status::stopped)
        return cgroup_.signal_all(signal);  // What outlived a shared pid namespace.
    executor_->kill(subject(), running_process(), signal, all);
    // Under cgroup v1 a frozen process does not die.
    if (signal == SIGKILL && cgroup_.frozen()) cgroup_.thaw();
}

void Container::pause() {
    const StateFolder::Lock held = lock();
    const Status now = status();
    if (now != Status::running && now != Status::created) fail("container not running");
    executor_->pause(subject());
    // It may have ended meanwhile, and whatever was about to follow it must not stay frozen.
    if (std::ranges::count(cgroup_.pids(), stored_.process.value().pid) == 0) {
        cgroup_.thaw();
        fail("container not running");
    }
}

void Container::resume() {
    const StateFolder::Lock held = lock();
    const Status now = status();
    // Under cgroup v2 a frozen process can be killed, and the rest cannot follow it until they thaw.
    if (now == Status::stopped && cgroup_.frozen()) cgroup_.thaw();
    if (now != Status::paused) fail("container not paused");
    executor_->resume(subject());
}

void Container::update(const Json& resources) {
    const StateFolder::Lock held = lock();
    if (status() == Status::stopped) fail("container not running");
    executor_->update(subject(), resources);
}

void Container::checkpoint(const std::string& image_folder, bool leave_running) {
    {
        const StateFolder::Lock held = lock();
        if (const Status now = status(); (now != Status::running && now != Status::paused) ||
                                         exists(StateFolder::start_socket, folder_.fd().get()))
            fail("container not running: only one that has been started can be checkpointed");
        executor_->checkpoint(subject(), {spec(), stored_.stages, image_folder, leave_running});
    }
    if (leave_running) return;
    // Its output is drained meanwhile, and no clone will repeat that.
    if (const std::optional<Process> process = live_process()) process->wait_for_exit(10s);
    try {
        destroy(true);
    } catch (const NoSuchContainer&) {
        // A `run` or an engine saw it stop.
    }
}

std::vector<pid_t> Container::host_pids() const {
    if (!cgroup_.hierarchies().empty()) return cgroup_.pids();
    const std::optional<Process> first = live_process();
    return first ? std::vector{first->pid()} : std::vector<pid_t>{};
}

std::vector<pid_t> Container::listed_pids() {
    const std::optional<Process> first = live_process();
    return first && !stored_.creator ? executor_->listed_pids(subject(), *first, host_pids()) : host_pids();
}

std::string Container::process_table(const std::vector<std::string>& ps_options) {
    if (!live_process()) return executor::ps_lines_of(host_pids(), ps_options);
    return executor_->process_table(subject(), host_pids(), ps_options);
}

int Container::wait() {
    if (stored_.creator) lock();
    if (stored_.creator) fail("container was never created");
    const std::optional<executor::ExitStatus> exit = await_exit();
    if (!exit) fail("container has stopped, but its exit status went only to the process that reaped it");
    report_loss(*exit);
    return status_after_deadline(exit->status);
}

std::optional<executor::ExitStatus> Container::await_exit() {
    // Opened first, so that the status is still there if the container is deleted the moment it stops.
    const Fd exit_file = executor::open_exit_file(folder_.fd());
    if (const std::optional<Process> process = live_process()) process->wait_for_exit();
    const std::optional<executor::ExitStatus> exit = executor::await_exit_status(exit_file);
    return exit || !executor_->records_own_exit() ? exit : executor::ExitStatus{killed};
}

void Container::note_deadline() const {
    // A link needs no room on a full disk, and a failure must not put off the end.
    [[maybe_unused]] const int linked =
        ::linkat(folder_.fd().get(), "config.json", folder_.fd().get(), deadline_file, 0);
}

int Container::status_after_deadline(int status) const {
    constexpr int timed_out = 124;
    return status == killed && exists(deadline_file, folder_.fd().get()) ? timed_out : status;
}

void Container::report_loss(const executor::ExitStatus& exit) {
    if (exit.lost) log::error(format("container {}: {}", stored_.id, executor_->explain_loss(subject())));
}

void Container::destroy(bool force) {
    // A create that hangs, in a hook say, holds the lock.
    if (const std::optional<Process> creator = force ? live(stored_.creator) : std::nullopt) {
        if (folder_.read_state().creator) creator->signal(SIGKILL);
    }
    const StateFolder::Lock held = lock();
    const Status now = status();
    if (!force && now != Status::stopped && now != Status::created) {
        fail("cannot delete container {} that is not stopped: {}; kill it first, or pass --force", stored_.id,
             oci::name_of(now));
    }
    // Through the executor, so that a guest can write back what it has mapped.
    if (const std::optional<Process> process =
            now == Status::running || now == Status::paused ? live_process() : std::nullopt) {
        try {
            executor_->kill(subject(), *process, SIGKILL, false);
        } catch (const std::exception& error) {
            log::debug(error.what());
        }
    }
    remove();
}

// It reads the cgroup and the state folder as soon as the container has stopped.
void Container::await_supervisor() const {
    const std::optional<Process> supervisor = live(stored_.supervisor);
    if (!supervisor || supervisor->pid() == ::getpid()) return;
    if (const std::optional<Process> first = live_process()) first->signal(SIGKILL);
    if (cgroup_.frozen()) cgroup_.thaw();
    await_end_of_work(*supervisor, folder_.fd());
}

void Container::end_processes() const {
    std::vector<Process> ending;
    std::vector<std::optional<ProcessMark>> marks(stored_.helpers.begin(), stored_.helpers.end());
    marks.push_back(stored_.process);
    for (const std::optional<ProcessMark>& mark : marks) {
        if (std::optional<Process> process = live(mark)) ending.push_back(std::move(*process));
    }
    for (const Process& process : ending) process.signal(SIGKILL);
    cgroup_.destroy();
    if (const Field former(stored_.former_cgroup); former && same_boot_)
        container::Cgroup::from_json(former, cgroup::systemd_driver()).destroy();
    for (const Process& process : ending) {
        if (!process.wait_for_exit(30s)) fail("process {} is still running after SIGKILL", process.pid());
    }
}

// The order leaves something that `delete` can find at each step.
void Container::leave_vm_to_members() {
    const std::string holder = vm_holder_of(stored_.supervisor.value());
    const container::Cgroup own = std::exchange(cgroup_, move_vm(cgroup_, spec().cgroups_path, holder));
    stored_.cgroup = cgroup_.to_json();
    stored_.former_cgroup = own.to_json();
    folder_.write_state(stored_);
    // Before Linux 6.12.2, KVM's thread is in it, which no pid names outside the first pid namespace.
    if (!own.holds_only_strangers()) {
        own.destroy();
        stored_.former_cgroup = {};
    }
    folder_.rename(holder);
    stored_.id = holder;
    folder_.write_state(stored_);
    executor_->note_move(subject());
}

void Container::remove() {
    await_supervisor();
    const std::vector<oci::Hook>& poststop = spec().hooks.poststop;  // While it can still be read.
    const oci::State last{stored_.id, Status::stopped, 0, stored_.bundle, stored_.annotations};
    const bool is_holder = is_vm_holder(folder_.name());
    if (!is_holder && live(stored_.supervisor) && executor_->is_outlived(subject())) {
        leave_vm_to_members();
    } else {
        end_processes();
        folder_.remove();
    }
    phases::end("delete");
    if (!is_holder) run_poststop_hooks(poststop, last);
}

void remove_debris(const Settings& settings, const std::string& id) {
    try {
        const StateFolder folder = StateFolder::open(settings.root, id);
        const StateFolder::Lock held = folder.lock();
        if (!folder.has_state()) folder.remove();
    } catch (const NoSuchContainer&) {
        // Nothing was left.
    }
}

}  // namespace runcell::runtime
