// Where a container's processes run: in the host's namespaces, or in a microVM.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/event_loop.h"
#include "base/process.h"
#include "container/cgroup/cgroup.h"
#include "container/seccomp_filter.h"
#include "fs/stage/layers.h"
#include "net/policy/policy.h"
#include "oci/spec.h"

namespace runcell::executor {

// What every operation knows of its container.
struct Subject {
    const std::string& id;
    const Fd& folder;  // Its state folder, in which an executor may keep files.
    container::Cgroup& cgroup;
    const std::map<std::string, std::string>& annotations;
};

// What a new process is made from.
struct Launch {
    const oci::Spec& spec;
    const container::SeccompFilter& seccomp;
    bool new_keyring = true;
    int descriptors = 3;               // How many of the runtime's own it inherits.
    std::vector<std::string> cgroups;  // For an exec, as Cgroup::below takes them.
};

// What serves a staged mount, or the root. On the host executor it may also serve a folder of the root.
struct Stage {
    std::string destination;
    fs::StageFolders folders;
    bool is_mount = true;  // One of the spec's.

    // For the host executor: mounts that the kernel serves, each to cover a folder of this one.
    std::vector<std::pair<std::string, Fd>> covers;
};

struct Creation {
    const Json& config;
    bool no_pivot = false;
    bool ends_with_command = false;  // It will not outlive this process.
    const Fd& start_listener;
    const Fd& exit_file;
    std::vector<Stage>& stages;
    const std::optional<net::Policy>& policy;
    const Fd& secret_proxy;  // For the policy's proxied hosts.

    // Told of the container's process, and of each other that lasts as long, as soon as it exists.
    std::function<void(const Process&)> on_first_process, on_helper;

    // Runs the runtime's hooks once the mounts exist, and returns the state for the container's.
    std::function<std::string()> on_mounted;

    // Has the supervisor call Launcher::take_up_duties, and gives it these descriptors.
    std::function<void(const std::vector<int>&)> hand_to_supervisor;
};

// What an executor has in the supervisor: a process outside the container's cgroup, which outlasts the
// command.
struct SupervisorContext {
    EventLoop& loop;
    Subject subject;
    const oci::Spec& spec;
    const std::optional<net::Policy>& policy;
    const Process& first;
    std::function<Fd()> take_descriptor;

    // The one way to block: it throws ChannelBroken as soon as the container ends, or is due to.
    std::function<void(const Fd&)> await_readable;
};

// An executor's work in the supervisor's loop.
class Duties {
public:
    virtual ~Duties() = default;

    // Once the container has stopped: the process until whose end the duties go on, if others need them.
    virtual std::optional<Process> survivor() = 0;

    // After that. `delete` waits for this and for the destructor, but not for the closing
    // of the result.
    virtual Fd finish() = 0;
};

// Where a container's stages are stored.
struct StageStore {
    std::string folder;
    std::int64_t since_ns = 0;  // What changed underneath after this is a conflict.
};

struct Checkpointing {
    const oci::Spec& spec;
    const StageStore& stages;
    std::string image_folder;
    bool leave_running = false;  // If not, it is killed before it runs again.
};

enum class MemoryMode { file, faults, huge_faults };

struct Restoration {
    std::string image_folder;
    MemoryMode memory = MemoryMode::file;
};

// A child of the runtime, waiting at the start barrier.
struct Pending {
    Child child;
    Fd terminal;                     // The master, if it asked for one.
    std::optional<Process> monitor;  // If it has a VM of its own.
};

// Acts on a container that exists.
class Executor {
public:
    virtual ~Executor() = default;

    virtual void checkpoint(const Subject& subject,
                            const Checkpointing& plan) = 0;  // A failure leaves it as it was.

    virtual Pending exec(const Subject& subject, const Process& first, const Launch& launch,
                         const Json& process) = 0;

    virtual bool shares_kernel() const = 0;  // With the runtime.

    // Whether the container's process writes the exit file itself, unless SIGKILL ends it.
    virtual bool records_own_exit() const = 0;
    virtual std::string explain_loss(const Subject& subject) = 0;  // Why an ExitStatus says `lost`.

    virtual void kill(const Subject& subject, const Process& first, int signal, bool all) = 0;
    virtual void pause(
        const Subject& subject) = 0;  // Leaves the host's cgroup frozen, which gives the status.
    virtual void resume(const Subject& subject) = 0;
    virtual void update(const Subject& subject, const Json& resources) = 0;
    virtual Json stats(const Subject& subject) = 0;
    virtual std::uint64_t oom_kills(const Subject& subject) = 0;
    // What an engine should give to the host's ps. `host_pids` are those of the cgroup.
    virtual std::vector<pid_t> listed_pids(const Subject& /*subject*/, const Process& /*first*/,
                                           std::vector<pid_t> host_pids) {
        return host_pids;
    }
    virtual std::string process_table(const Subject& subject, const std::vector<pid_t>& host_pids,
                                      const std::vector<std::string>& ps_options) = 0;

    // For a container that has stopped: whether others still run in its VM. If so, `delete` moves that to
    // another cgroup and state folder, and then says so.
    virtual bool is_outlived(const Subject& /*subject*/) { return false; }
    virtual void note_move(const Subject& /*subject*/) {}

    // What the executor needs to be given again when the container is next opened.
    virtual Json to_json() const = 0;
};

// Makes one container.
class Launcher {
public:
    virtual ~Launcher() = default;

    // Refuses what it cannot honour, before anything exists. Returns the limits of the cgroup on the host.
    virtual oci::Resources admit(const oci::Spec& spec, const std::string& state_root) = 0;

    // Before `admit`: drops from both what an engine lists without meaning to ask for it.
    virtual void trim(oci::Spec& /*spec*/, Json& /*config*/) const {}

    // Before `admit`: whether it is of a pod that has only namespaces, and so needs a first container.
    virtual bool needs_sandbox(const oci::Spec& /*spec*/, const std::string& /*state_root*/) { return false; }

    // Before `admit`: makes `create` resume a checkpoint. Returns the since_ns of its stages.
    virtual std::int64_t admit_checkpoint(const oci::Spec& spec, const Restoration& plan) = 0;

    // These two come after `admit`.
    virtual std::unique_ptr<Executor> make_executor() const = 0;
    virtual Pending create(const Subject& subject, const Launch& launch, const Creation& creation) = 0;

    // If it has any, every container gets a supervisor, in whose copy of this object they are taken up.
    virtual bool has_duties() const { return false; }
    virtual std::unique_ptr<Duties> take_up_duties(const SupervisorContext& /*context*/) const { return {}; }
};

}  // namespace runcell::executor
