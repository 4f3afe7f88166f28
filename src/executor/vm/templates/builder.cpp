#include "executor/vm/templates/builder.h"

#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "executor/vm/control/guest_link.h"
#include "executor/vm/monitor/devices.h"
#include "protocol/templates.h"
#include "sandbox/confinement.h"
#include "snapshot/template_image.h"

namespace runcell::executor::vm {
namespace {

using namespace std::chrono;

// Returns what went wrong with the guest, if anything did.
std::string boot_and_save(const VmSettings& settings, const VmSize& size, const Fd& file) {
    EventLoop loop;
    Devices devices(loop, Fd(), 64);  // It will open nothing.
    std::string fault;
    vmm::MachineConfig config =
        devices.in_machine(settings, size, [&](const std::string& reason) { fault = reason; });
    config.more_arguments = format(" {}=1", protocol::template_variable);
    vmm::kvm::Machine machine(config, loop);
    const Fd root = sandbox::confine_template_builder();
    machine.start();

    // Whatever the guest has left to do when it is saved, every clone does again.
    constexpr milliseconds quiet_time{10};
    const auto deadline = steady_clock::now() + settings.guest_timeout;
    while (fault.empty()) {
        const bool quiet = !loop.run_once(quiet_time);
        if (quiet && devices.vsock.guest_ready() &&
            machine.save_if_idle(std::bind_front(snapshot::write_template, std::cref(file))))
            return {};
        if (steady_clock::now() > deadline) {
            fault = format("the guest did not start: no answer within {} s", settings.guest_timeout.count());
        }
    }
    return describe_fault(fault, machine);
}

}  // namespace

void build_template(const VmSettings& settings, const VmSize& size, const Fd& file) {
    const std::uint64_t users = ::geteuid() == 0 ? 0 : CLONE_NEWUSER;
    Child builder =
        spawn({users | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS}, [&](Channel& parent) {
            ::prctl(PR_SET_NAME, "runcell-builder");
            check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the runtime");
            std::signal(SIGXFSZ, SIG_IGN);
            log::forget_file();
            replace_standard_streams(open_file("/dev/null", O_RDWR));
            close_all_except({parent.socket().get(), file.get()});
            parent.send(boot_and_save(settings, size, file));
            return 0;
        });
    const int status = builder.process.reap();
    const auto fault = builder.channel.receive_unless_closed<std::string>();
    if (!fault) fail("the template's builder ended with status {}", status);
    if (!fault->empty()) throw GuestFailed(*fault);
}

}  // namespace runcell::executor::vm
