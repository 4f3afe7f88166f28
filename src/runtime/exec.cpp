#include "runtime/exec.h"

#include <csignal>

#include "base/phases.h"
#include "runtime/foreground.h"
#include "runtime/preflight.h"

namespace runcell::runtime {
namespace {

// What a process does not say for itself, it takes from the container's first.
void inherit_defaults(Json& process, const Json& config) {
    for (const char* key : {"capabilities", "rlimits", "apparmorProfile", "oomScoreAdj", "scheduler",
                            "ioPriority", "execCPUAffinity"}) {
        if (!Field(process)[key]) process[key] = Field(config)["process"][key].json();
    }
}

}  // namespace

int exec_process(const Settings& settings, Container& container, ExecOptions options) {
    const oci::State state = container.state();
    if (state.status == oci::Status::stopped) fail("cannot exec in a stopped container");
    if (state.status == oci::Status::paused && !options.ignore_paused) {
        fail("cannot exec in a paused container (use --ignore-paused to override)");
    }
    const Json config = container.folder().read_config();
    const oci::Spec spec = oci::parse_spec(config, container.stored().bundle);
    inherit_defaults(options.process, config);
    const oci::Process process = oci::parse_process(Field(options.process, "process"));
    check_process(process, spec.namespaces.id_mappings);
    const Handover& handover = options.handover;
    handover.check(process.terminal);

    const container::SeccompFilter seccomp = seccomp_filter_for(spec, settings);
    const executor::Launch launch{spec, seccomp, container.stored().new_keyring,
                                  3 + handover.preserved_descriptors, options.cgroups};
    phases::end("config");
    executor::Pending pending =
        container.executor().exec(container.subject(), container.running_process(), launch, options.process);
    phases::end("set-up");
    Child& child = pending.child;
    try {
        if (!handover.console_socket.empty()) handover.send_terminal(pending.terminal);
        std::optional<Foreground> foreground;
        if (!handover.detach) foreground.emplace(std::move(pending.terminal));
        handover.announce(child.process);
        child.channel.send(Done{});
        release_process(child.channel, state, child.process.pid(), spec.seccomp_listener);
        phases::end("start");
        if (!foreground) return 0;
        const int status = foreground->attend(child.process);
        phases::end("workload");
        return status;
    } catch (...) {
        child.process.signal(SIGKILL);
        child.process.reap();
        throw;
    }
}

}  // namespace runcell::runtime
