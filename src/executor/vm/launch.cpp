#include "executor/vm/launch.h"

#include <sched.h>
#include <sys/utsname.h>
#include <termios.h>

#include <csignal>

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "base/socket.h"
#include "container/gate.h"
#include "container/init.h"
#include "container/namespaces.h"
#include "container/terminal.h"
#include "executor/vm/host_side.h"
#include "executor/vm/host_streams.h"
#include "executor/vm/network.h"
#include "executor/vm/oom_witness.h"
#include "executor/vm/socket_relay.h"
#include "executor/vm/stand_in.h"

namespace runcell::executor::vm {
namespace {

// All that ties a stand-in to its guest process. It is made before the fork, so that both sides have it.
struct Wiring {
    Wiring(const oci::Process& process, int descriptors) : streams(descriptors, process.terminal) {
        std::pair<Fd, Fd> ends = make_socket_pair();
        guest = Channel(std::move(ends.first), protocol::reply_limit);
        far_end = std::move(ends.second);
        if (process.terminal) terminal = open_raw_terminal(process.console_size);
    }

    // The guest's terminal is the one line discipline. ONLCR stays set here, though it does nothing,
    // so that the stand-in can tell if the master's holder turns it off.
    static container::Terminal open_raw_terminal(const oci::ConsoleSize& size) {
        container::Terminal opened = container::open_terminal(size);
        termios settings{};
        check(::tcgetattr(opened.slave.get(), &settings), "read terminal settings");
        ::cfmakeraw(&settings);
        check(::tcsetattr(opened.slave.get(), TCSANOW, &settings), "change terminal settings");
        return opened;
    }

    void connect(const GuestLink& link) {
        link.connect(std::move(far_end));
        streams.connect(link);
    }

    void spawn(const GuestLink& link, const protocol::Request& request) {
        const auto spawned = link.ask_guest<protocol::Spawned>(guest, request);
        phases::adopt_from_guest(spawned.phases);
        streams.attach(spawned.process);
    }

    HostStreams streams;
    Channel guest;
    Fd far_end;
    container::Terminal terminal;
};

// What the first stand-in finds once it is inside, sent with a descriptor of its root.
struct Surroundings {
    std::string hostname, domainname;
    bool has_network = false;  // More than a loopback.

    void persist(Archive& archive) { archive(hostname, domainname, has_network); }
};

void report_surroundings(Channel& parent, const NetworkGate& network) {
    utsname names{};
    check(::uname(&names), "read the hostname");
    parent.send(Surroundings{names.nodename, names.domainname, network.has_news()},
                {open_file("/", O_PATH).get()});
}

int namespaces_for_monitor(const oci::Namespaces& namespaces) {
    int flags = namespaces.created & (CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS);
    const oci::JoinedNamespace* users = namespaces.joins(CLONE_NEWUSER);
    return users != nullptr && !container::is_own_namespace(*users) ? flags | CLONE_NEWUSER : flags;
}

// The guest has no use for these, and they are most of an engine's config.
std::string config_for_guest(Json config) {
    config["annotations"] = {};
    config["linux"]["seccomp"] = {};
    return config.dump();
}

// A guest that dies or stays silent shows as a broken connection. The monitor knows more.
auto with_guest(GuestLink& link, const Fd& state_folder, std::invocable auto step) try {
    return step();
} catch (const ChannelBroken& broken) {
    const std::string symptom = format("the guest did not start: {}", broken.what());
    link.abort(symptom);
    const std::string fault = read_fault(state_folder);
    throw GuestFailed(fault.empty() ? symptom : fault);
}

}  // namespace

Pending launch_container(const MonitorPlan& plan, const Subject& subject, const Launch& launch,
                         const Creation& creation) {
    const oci::Spec& spec = launch.spec;
    protocol::CreateContainer request{.id = subject.id,
                                      .seed = random_value<protocol::Seed>(),
                                      .seccomp = launch.seccomp,
                                      .new_keyring = launch.new_keyring};
    Child monitor = spawn_monitor(plan, subject.folder, subject.cgroup);
    creation.on_helper(monitor.process);

    Child witness = memory_limit(spec.resources) ? spawn_oom_witness(subject.cgroup) : Child();
    if (witness.process.pidfd()) creation.on_helper(witness.process);
    phases::end("monitor");

    Wiring wiring(spec.process, launch.descriptors);
    const std::pair<Fd, Fd> export_sockets = make_socket_pair();
    const Fd ooms = open_file(oom_file, O_WRONLY | O_CREAT | O_APPEND, 0600, subject.folder.get());
    const StandInPlan stand_in_plan{wiring.guest,
                                    wiring.streams,
                                    wiring.terminal.slave,
                                    creation.start_listener.get(),
                                    creation.exit_file.get(),
                                    ooms.get(),
                                    witness.channel.socket().get(),
                                    export_sockets.first.get()};
    Network network(spec.namespaces);
    const oci::Spec host_side = host_side_spec(spec);
    container::Init init(host_side, subject.cgroup, {.no_pivot = creation.no_pivot, .populate_dev = false},
                         [&](Channel& parent, const Fd& proc) -> int {
                             NetworkGate gate = network.take_gate(proc);
                             report_surroundings(parent, gate);
                             stand_in(stand_in_plan, parent, std::move(gate));
                         });
    Child& child = init.child();
    creation.on_first_process(child.process);
    init.wait_for_mounts();

    GuestLink link(std::move(monitor.channel), plan.settings.guest_timeout);
    with_guest(link, subject.folder, [&] {
        link.introduce({namespaces_for_monitor(spec.namespaces)}, child.process.pidfd());
        wiring.connect(link);
    });
    init.proceed(creation.on_mounted());
    network.start_keeper(subject, launch, creation, child.process);
    const auto surroundings = child.channel.receive<Surroundings>();
    const Fd root = child.channel.take_fd();

    const SocketRelay sockets(spec, root);
    request.sockets = sockets.bound();
    request.config = config_for_guest(with_inherited_options(creation.config, spec));
    request.hostname = surroundings.hostname;
    request.domainname = surroundings.domainname;
    request.streams = wiring.streams.layout();
    with_guest(link, subject.folder, [&] {
        network.await_keeper(surroundings.has_network, plan.settings.guest_timeout);
        link.ask_monitor(AddExport{subject.id, authority_of(spec.process)},
                         {root.get(), export_sockets.second.get()});
        link.await_guest();
        phases::end("await-guest");
        request.wall_time_ns = wall_time().count();
        wiring.spawn(link, request);
    });
    sockets.start(subject, launch, creation, child.process,
                  (namespaces_for_monitor(spec.namespaces) & CLONE_NEWUSER) != 0);
    container::await_ready(child.channel);
    return {std::move(child), std::move(wiring.terminal.master)};
}

Pending launch_process(GuestLink link, const Subject& subject, const Process& first, const Launch& launch,
                       const Json& document) {
    const oci::Process process = oci::parse_process(Field(document, "process"));
    if (process.apparmor_profile != launch.spec.process.apparmor_profile &&
        !process.apparmor_profile.empty()) {
        fail("process.apparmorProfile: one profile confines a whole VM, so an exec cannot have another");
    }
    if (!process.initial_cpus.empty() || !process.final_cpus.empty()) {
        fail("process.execCPUAffinity: the host's processors are not a VM's");
    }
    Wiring wiring(process, launch.descriptors);
    const StandInPlan plan{wiring.guest, wiring.streams, wiring.terminal.slave};
    Child child =
        container::join_container(first, subject.cgroup, {.oom_score_adj = process.oom_score_adj},
                                  [&](Channel& parent, const Fd&) -> int { stand_in(plan, parent); });
    try {
        link.ask_monitor(GrantAuthority{subject.id, authority_of(process)});
        wiring.connect(link);
        const protocol::ExecProcess request{subject.id, document.dump(), launch.cgroups,
                                            wiring.streams.layout()};
        wiring.spawn(link, request);
        container::await_ready(child.channel);
    } catch (...) {
        child.process.signal(SIGKILL);
        child.process.reap();
        throw;
    }
    return {std::move(child), std::move(wiring.terminal.master)};
}

}  // namespace runcell::executor::vm
