#include "executor/vm/templates/rehearsal.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <charconv>
#include <csignal>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "base/socket.h"
#include "container/mount_calls.h"
#include "container/user_namespace.h"
#include "executor/vm/control/guest_link.h"
#include "executor/vm/monitor/monitor.h"
#include "executor/vm/plan/guest_config.h"
#include "executor/vm/plan/host_side.h"
#include "oci/example.h"
#include "protocol/templates.h"

namespace runcell::executor::vm {
namespace {

constexpr const char* id = "rehearsal";

// Of an archive in cpio's "newc" format.
std::string_view first_file_of(std::string_view archive) {
    constexpr std::size_t header_size = 110, file_size_place = 54, name_size_place = 94, digits = 8;
    if (!archive.starts_with("070701") || archive.size() < header_size)
        fail("the initramfs is not a plain archive");
    const auto number_at = [&](std::size_t place) {
        std::size_t number = 0;
        std::from_chars(&archive[place], &archive[place + digits], number, 16);
        return number;
    };
    return archive.substr((header_size + number_at(name_size_place) + 3) / 4 * 4, number_at(file_size_place));
}

// Its program is the guest's init, which is the one that is sure to run there.
Fd make_root(const std::string& initrd) {
    Fd root = container::make_tmpfs(0);
    for (const char* name : {"dev", "proc", "sys"}) check(::mkdirat(root.get(), name, 0755), "make", name);
    write_all(
        open_file(format(".{}", protocol::rehearsal_program), O_WRONLY | O_CREAT, 0755, root.get()).get(),
        first_file_of(read_file(initrd)));
    return root;
}

void run_to_end(const GuestLink& link, const protocol::CreateContainer& request) {
    Channel process = link.connect();
    std::vector<Channel> streams(request.streams.size());
    for (Channel& stream : streams) stream = link.connect();
    process.send(protocol::Request(request));
    const protocol::ProcessId spawned = process.receive<protocol::Spawned>(link.timeout()).process;
    for (std::size_t index = 0; index < streams.size(); ++index)
        streams[index].send(protocol::Request(protocol::AttachStream{spawned, index}));
    process.send(protocol::Command(protocol::StartProcess{}));
    while (!std::holds_alternative<protocol::Exited>(process.receive<protocol::Event>(link.timeout()))) {
    }
    streams.back().receive_unless_closed<Done>(link.timeout());
}

vmm::kvm::TouchedPages rehearse(const VmSettings& settings, const VmSize& size, const Fd& saved_machine) {
    Json config = oci::example_config();
    config["process"]["args"] = Json::array({protocol::rehearsal_program});
    config["process"]["terminal"] = false;
    const oci::Spec spec = oci::parse_spec(config, "/");

    const Fd root = make_root(settings.initrd), state_folder = container::make_tmpfs(0);
    container::Cgroup no_cgroup;
    SpawnedMonitor monitor = spawn_monitor({settings, budget_for(Accelerator::kvm, size, std::nullopt, 0),
                                            saved_machine, spec, std::nullopt, std::nullopt, true},
                                           state_folder, no_cgroup);
    GuestLink link(std::move(monitor.child.channel), settings.guest_timeout);
    link.introduce({}, Process::open(::getpid()).value().pidfd());

    const std::pair<Fd, Fd> export_sockets = make_socket_pair();
    const auto open_mounts = [] { return open_file("/proc/self/mountinfo", O_RDONLY); };
    link.ask_monitor(protocol::AddExport{id, authority_of(spec.process)},
                     {root.get(), export_sockets.second.get(), open_mounts().get(), open_mounts().get()});
    run_to_end(link, {.id = id,
                      .seed = random_value<protocol::Seed>(),
                      .wall_time_ns = wall_time().count(),
                      .config = config_for_guest(config, spec).dump(),
                      .hostname = id,
                      .streams = {{{0}, true, false}, {{1}, false, true}, {{2}, false, true}},
                      .machine = offer_for(spec, settings, size, {size.memory_mib * mebibyte, size.cpus})});
    auto touched = link.ask_monitor<vmm::kvm::TouchedPages>(protocol::ListTouchedPages{});
    monitor.child.process.signal(SIGKILL);
    monitor.child.process.reap();
    return touched;
}

}  // namespace

vmm::kvm::TouchedPages rehearse_start(const VmSettings& settings, const VmSize& size,
                                      const Fd& saved_machine) {
    Child child = spawn({}, [&](Channel& parent) {
        ::prctl(PR_SET_NAME, "runcell-builder");
        container::become_own_root();
        check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the runtime");
        check(::unshare(CLONE_NEWNS), "make a mount namespace");
        log::forget_file();
        replace_standard_streams(open_file("/dev/null", O_RDWR));
        close_all_except({parent.socket().get(), saved_machine.get()});
        parent.send(rehearse(settings, size, saved_machine));
        return 0;
    });
    // Before it is reaped, since the list may be more than a socket holds.
    try {
        auto touched = child.channel.receive<vmm::kvm::TouchedPages>();
        child.process.reap();
        return touched;
    } catch (const std::exception&) {
        child.process.reap();
        throw;
    }
}

}  // namespace runcell::executor::vm
