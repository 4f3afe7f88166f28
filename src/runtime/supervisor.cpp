#include "runtime/supervisor.h"

#include <unistd.h>

#include <csignal>

#include "base/background.h"
#include "base/clock.h"
#include "runtime/container.h"
#include "stage/listing.h"

namespace runcell::runtime {
namespace {

using namespace std::chrono;

enum class End { exited, abandoned };

End await_end(Container& container, const Supervision& plan, const Process& command) {
    const std::optional<Process> first = container.live_process();
    if (!first) return End::exited;
    const auto deadline = steady_clock::now() + plan.timeout.value_or(days(100 * 365));
    std::optional<std::size_t> ready;
    while (!ready && steady_clock::now() < deadline) {
        ready = wait_readable(
            {first->pidfd().get(), plan.ends_with_command ? command.pidfd().get() : -1},
            std::min<milliseconds>(ceil<milliseconds>(deadline - steady_clock::now()), hours(1)));
    }
    if (ready == 0) return End::exited;
    if (!ready) container.note_deadline();
    try {
        container.kill(SIGKILL, false);
    } catch (const std::runtime_error&) {
        first->signal(SIGKILL);
    }
    first->wait_for_exit();
    return ready ? End::abandoned : End::exited;
}

// Says whether the command was there to the end.
bool attend(const Supervision& plan, Channel& creator, const Process& command, Json& record) try {
    const std::optional<records::Readiness> ready = creator.receive_unless_closed<records::Readiness>();
    if (!ready) return false;
    Container container(plan.settings, plan.id);
    const End end = await_end(container, plan, command);
    if (plan.run) {
        records::add_readiness(record, *ready);
        const std::optional<executor::ExitStatus> exit = container.await_exit();
        records::add_ending(record, {container.executor(), container.subject(), exit,
                                     exit ? container.status_after_deadline(exit->status) : 0});
    }
    return end == End::exited;
} catch (const std::runtime_error& error) {
    record["outcome"]["kind"] = "failed";
    record["outcome"]["error"] = printable(error.what());
    record["times"]["ended"] = format_time(wall_time());
    return true;
}

// The id may have been another container's all along.
void remove_abandoned(const Supervision& plan) try {
    Container container(plan.settings, plan.id);
    const std::optional<ProcessMark>& supervisor = container.stored().supervisor;
    if (supervisor && supervisor->pid == ::getpid()) container.destroy(true);
} catch (const NoSuchContainer&) {
    remove_debris(plan.settings, plan.id);
}

void supervise(const Supervision& plan, Channel& creator, const Process& command) {
    if (plan.run) plan.run->make_durable();
    try {
        creator.send(Done{});
    } catch (const ChannelBroken&) {
        // The command has been killed, and what it left must still be seen to.
    }
    Json record = plan.run ? plan.run->record() : Json();
    const bool whole = attend(plan, creator, command, record);
    if (plan.ends_with_command && (!whole || command.wait_for_exit(0ms))) remove_abandoned(plan);
    if (!plan.run) return;
    record["status"] = whole ? "completed" : "interrupted";
    stage::complete_with_changes(record, *plan.run);
}

}  // namespace

Supervisor::Supervisor(const Supervision& plan) {
    const Process command = Process::open(::getpid()).value();
    child_ = spawn({}, [&](Channel& creator) {
        std::vector<int> kept = plan.run ? plan.run->descriptors() : std::vector<int>();
        kept.insert(kept.end(), {creator.socket().get(), command.pidfd().get()});
        go_into_background("runcell-watcher", kept);
        supervise(plan, creator, command);
        return 0;
    });
}

}  // namespace runcell::runtime
