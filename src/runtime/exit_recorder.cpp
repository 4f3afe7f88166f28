#include "runtime/exit_recorder.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/background.h"
#include "base/kernel.h"
#include "base/process_status.h"
#include "executor/exit_status.h"

namespace runcell::runtime {
namespace {

// The kernel's pidfd_info, which older headers lack.
std::optional<int> status_of_reaped(const Process& process) {
    constexpr std::uint64_t has_exit = 1 << 3;
    struct {
        std::uint64_t mask = has_exit;
        std::uint64_t cgroup = 0;
        std::uint32_t ids[11] = {};
        std::int32_t wait_status = 0;
    } info;
    if (::ioctl(process.pidfd().get(), _IOWR(0xFF, 11, info), &info) < 0 || (info.mask & has_exit) == 0)
        return std::nullopt;
    return shell_status(info.wait_status);
}

std::optional<int> status_of_ended(const Process& process) {
    const std::optional<ProcessStatus> zombie = read_process_status(process.pid());
    // If it can still be signalled, it had not been reaped, and the pid was still its.
    if (zombie && process.signal(0)) return shell_status(zombie->wait_status);
    return status_of_reaped(process);
}

}  // namespace

bool kernel_keeps_exit_status() {
    return kernel_is_at_least("6.15");
}

// The kernel does not say who is a subreaper, so an orphan is made and asked.
bool caller_adopts_orphans() {
    Child parent = spawn({}, [](Channel& asker) {
        const Process self = Process::open(::getpid()).value();
        spawn({}, asker, [&] {
            self.wait_for_exit();
            asker.send(::getppid());
            return 0;
        });
        return 0;
    });
    parent.process.reap();
    return parent.channel.receive<pid_t>() == ::getppid();
}

void record_exit(const Process& container, const Fd& exit_file) {
    if (const std::optional<int> status = status_of_ended(container))
        executor::write_exit_status(exit_file, {*status});
}

void stay_as_parent(const Process& container, const Fd& exit_file, const Channel& caller) {
    go_into_background("runcell-parent", {container.pidfd().get(), exit_file.get(), caller.socket().get()});
    try {
        caller.send(Done{});
    } catch (const ChannelBroken&) {
        // The container exists all the same.
    }
    executor::write_exit_status(exit_file, {container.peek_status()});
}

}  // namespace runcell::runtime
