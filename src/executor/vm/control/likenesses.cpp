#include "executor/vm/control/likenesses.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/background.h"
#include "base/process_title.h"
#include "sandbox/confinement.h"

namespace runcell::executor::vm {
namespace {

// They come out of the VM's overhead.
constexpr std::size_t most_likenesses = 64;
constexpr std::chrono::seconds lifetime(3);

int be_likeness(const Subject& subject, const Process& stand_in, const protocol::ProcessEntry& original,
                Channel& parent) {
    subject.cgroup.enter();
    const int ending = stand_in.pidfd().get();
    go_into_background("runcell-like", {ending, parent.socket().get()});
    set_process_title(printable(original.command));
    // It is refused if there is none, or if the user is not ours to take. The likeness then shows ours.
    ::setns(ending, CLONE_NEWUSER);
    [[maybe_unused]] const int changed = ::setresuid(original.uid, original.uid, original.uid);
    sandbox::confine_likeness();
    parent.send(Done{});
    wait_readable({ending}, lifetime);
    return 0;
}

}  // namespace

std::vector<pid_t> make_likenesses(const Subject& subject, const Process& stand_in,
                                   const std::vector<protocol::ProcessEntry>& processes) {
    // Those of an earlier call count too, however often an engine asks.
    const std::size_t present = subject.cgroup.pids().size();
    const std::size_t room =
        std::min(most_likenesses, 2 * most_likenesses - std::min(present, 2 * most_likenesses));
    const auto first = std::ranges::min_element(processes, {}, &protocol::ProcessEntry::pid);
    std::vector<pid_t> pids{stand_in.pid()};
    for (auto process = processes.begin(); process != processes.end() && pids.size() <= room; ++process) {
        if (process == first) continue;
        Child likeness = spawn({.cgroup = subject.cgroup.birth_folder()}, [&](Channel& parent) {
            return be_likeness(subject, stand_in, *process, parent);
        });
        likeness.channel.receive<Done>();
        pids.push_back(likeness.process.pid());
    }
    return pids;
}

}  // namespace runcell::executor::vm
