#pragma once

#include <memory>
#include <optional>
#include <string>

#include "executor/executor.h"
#include "executor/exit_status.h"
#include "oci/state.h"
#include "runtime/state_folder.h"
#include "runtime/stored_state.h"
#include "settings/settings.h"

namespace runcell::runtime {

// A container that exists, and the steps of its life after `create`.
class Container {
public:
    Container(const Settings& settings, const std::string& id);
    Container(StateFolder folder, StoredState stored, container::Cgroup cgroup,
              std::unique_ptr<executor::Executor> executor);

    const StoredState& stored() const { return stored_; }
    const StateFolder& folder() const { return folder_; }
    executor::Executor& executor() const { return *executor_; }
    executor::Subject subject() { return {stored_.id, folder_.fd(), cgroup_, stored_.annotations}; }
    const oci::Spec& spec() const;

    // Asked of the kernel each time, and so right after any crash.
    oci::Status status() const;
    oci::State state() const;
    Json describe() const;  // The state, with what `list` adds.

    std::optional<Process> live_process() const;
    Process running_process() const;  // Throws "container not running".

    void start();
    void kill(int signal, bool all);
    void pause();
    void resume();
    void update(const Json& resources);
    void checkpoint(const std::string& image_folder, bool leave_running);  // If not, it is deleted.
    std::vector<pid_t> host_pids() const;
    std::vector<pid_t> listed_pids();  // For an engine to give to ps.
    std::string process_table(const std::vector<std::string>& ps_options);
    Json stats() { return executor_->stats(subject()); }
    std::uint64_t oom_kills() { return executor_->oom_kills(subject()); }
    int wait();
    std::optional<executor::ExitStatus> await_exit();  // Nothing if only its reaper learnt the status.

    // A container that is killed after this has the status that timeout(1) gives.
    void note_deadline() const;
    int status_after_deadline(int status) const;

    void destroy(bool force);

    // For one who knows the status already. Logs why the VM ended, if it ended under the workload.
    void report_loss(const executor::ExitStatus& exit);

private:
    std::optional<Process> live(const std::optional<ProcessMark>& mark) const;
    StateFolder::Lock lock();
    void remove();
    void await_supervisor() const;
    void end_processes() const;
    void leave_vm_to_members();

    friend class Creator;

    StateFolder folder_;
    StoredState stored_;
    mutable std::optional<oci::Spec> spec_;  // Read when it is first needed.
    bool same_boot_;
    container::Cgroup cgroup_;
    std::unique_ptr<executor::Executor> executor_;
};

// Removes what a create left that was killed before it had recorded anything.
void remove_debris(const Settings& settings, const std::string& id);

}  // namespace runcell::runtime
