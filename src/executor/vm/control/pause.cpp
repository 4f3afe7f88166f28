#include "executor/vm/control/pause.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "base/log.h"
#include "base/signals.h"

namespace runcell::executor::vm {
namespace {

using namespace std::chrono_literals;

// How long a guest that says nothing can hold a command up.
constexpr std::chrono::seconds patience = 5s;

// The guest answers at once, and closes the connection when it has written the container's mappings back.
bool await_write_back(Channel& guest, std::chrono::seconds guest_timeout) try {
    guest.receive<Done>(std::min(patience, guest_timeout));
    guest.receive_unless_closed<Done>(guest_timeout);
    return true;
} catch (const std::runtime_error& error) {
    log::debug(format("going on without the guest: {}", error.what()));
    return false;
}

// Nothing if the VM has ended. A paused one takes the request when it thaws.
std::optional<Channel> send_request(const Subject& subject, const protocol::Request& request) try {
    Channel guest = GuestLink(subject.folder, patience).connect();
    guest.send(request);
    return guest;
} catch (const std::runtime_error& error) {
    log::debug(error.what());
    return std::nullopt;
}

}  // namespace

// The guard keeps this process's descriptors, so the container stays locked and its guest held until it ends.
FreezeOnExit::FreezeOnExit(const container::Cgroup& cgroup) : cgroup_(cgroup) {
    guard_ = spawn({}, [&](Channel& command) {
        ::setsid();
        ::prctl(PR_SET_NAME, "runcell-freezer");
        block_all_signals();
        try {
            command.send(Done{});
            wait_readable({command.socket().get()});
        } catch (const ChannelBroken&) {
            return 0;  // The command had done nothing yet.
        }
        cgroup.freeze();
        return 0;
    });
    guard_.channel.receive<Done>();
}

FreezeOnExit::~FreezeOnExit() {
    try {
        if (guard_.channel.socket()) freeze();
    } catch (const std::exception& error) {
        log::warning(format("pause the container: {}", error.what()));
    }
}

void FreezeOnExit::freeze() {
    try {
        cgroup_.freeze();
    } catch (const std::exception&) {
        cancel();
        throw;
    }
    cancel();
}

void FreezeOnExit::cancel() {
    guard_.process.signal(SIGKILL);
    guard_.process.reap();
    guard_.channel = Channel();
}

void pause_vm(const Subject& subject, std::chrono::seconds guest_timeout) {
    FreezeOnExit host(subject.cgroup);
    if (auto guest = send_request(subject, protocol::FreezeContainer{subject.id, true}))
        await_write_back(*guest, guest_timeout);
    try {
        host.freeze();
    } catch (const std::exception&) {
        resume_vm(subject, guest_timeout);
        throw;
    }
}

// The request is on its way first, so that no failure leaves a running VM with its workload frozen.
void resume_vm(const Subject& subject, std::chrono::seconds guest_timeout) {
    std::optional<Channel> guest = send_request(subject, protocol::FreezeContainer{subject.id, false});
    subject.cgroup.thaw();
    if (guest) await_write_back(*guest, guest_timeout);
}

// A member's stand-ins are frozen for longer than its guest processes, so that no exec reaches those.
void pause_member(const Subject& subject, std::chrono::seconds guest_timeout,
                  const std::function<bool()>& is_vm_paused) {
    subject.cgroup.freeze();
    try {
        GuestLink(subject.folder, guest_timeout)
            .deliver(protocol::FreezeContainer{subject.id, true}, is_vm_paused);
    } catch (const std::exception&) {
        subject.cgroup.thaw();
        throw;
    }
}

void resume_member(const Subject& subject, std::chrono::seconds guest_timeout,
                   const std::function<bool()>& is_vm_paused) {
    try {
        GuestLink(subject.folder, guest_timeout)
            .deliver(protocol::FreezeContainer{subject.id, false}, is_vm_paused);
    } catch (const ChannelBroken&) {
        // If the VM has ended, the stand-in must be let go to say so.
    }
    subject.cgroup.thaw();
}

void kill_through_guest(const Subject& subject, const Process& stand_in, bool all,
                        std::chrono::seconds guest_timeout) {
    std::optional<Channel> guest = send_request(subject, protocol::SignalContainer{subject.id, SIGKILL, all});
    if (subject.cgroup.frozen()) subject.cgroup.thaw();
    // The stand-in ends by itself once the output has drained, unless nobody reads that.
    if (guest && await_write_back(*guest, guest_timeout) && stand_in.wait_for_exit(2s)) return;
    stand_in.signal(SIGKILL);
}

}  // namespace runcell::executor::vm
