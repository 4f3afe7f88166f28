#include "executor/vm/launch/launch.h"

#include <sched.h>
#include <sys/utsname.h>
#include <termios.h>

#include <csignal>

#include "base/clock.h"
#include "base/file.h"
#include "base/process_title.h"
#include "base/random.h"
#include "base/socket.h"
#include "container/identity.h"
#include "container/init.h"
#include "container/namespaces.h"
#include "container/terminal.h"
#include "executor/vm/host_size.h"
#include "executor/vm/launch/admission.h"
#include "executor/vm/launch/pod.h"
#include "executor/vm/launch/volumes.h"
#include "executor/vm/network/socket_relay.h"
#include "executor/vm/plan/guest_config.h"
#include "executor/vm/plan/host_side.h"
#include "executor/vm/stand_in/host_streams.h"
#include "executor/vm/stand_in/podman_proc.h"
#include "executor/vm/stand_in/stand_in.h"
#include "executor/vm/supervisor/duties.h"
#include "executor/vm/supervisor/network_watch.h"
#include "fs/change_watch.h"
#include "protocol/start.h"

namespace runcell::executor::vm {
namespace {

// All that ties a stand-in to its guest process. It is made before the fork, so that both sides have it.
struct GuestConnections {
    GuestConnections(const oci::Process& process, int descriptors, const RestoreSource* origin = nullptr)
        : streams(descriptors, process.terminal,
                  origin != nullptr ? std::optional(origin->image.index().merged_output) : std::nullopt),
          resumes(origin != nullptr) {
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
        link.tell_monitor(
            resumes ? protocol::MonitorRequest(protocol::ConnectToHeldGuest{}) : protocol::ConnectToGuest{},
            {std::exchange(far_end, Fd()).get()});
        streams.connect(link);
    }

    void spawn(const GuestLink& link, const auto& request) {
        guest.send(request);
        const auto spawned = guest.receive<protocol::Spawned>(link.timeout());
        phases::adopt_from_guest(spawned.phases);
        streams.attach(spawned.process);
    }

    HostStreams streams;
    bool resumes;
    Channel guest;
    Fd far_end;
    container::Terminal terminal;
};

// What the first stand-in finds once it is inside, sent with a descriptor of its root and two of its
// mountinfo.
struct Surroundings {
    std::string hostname, domainname;
    protocol::NamespaceIds namespaces;

    void persist(Archive& archive) { archive(hostname, domainname, namespaces); }
};

void report_surroundings(const Channel& parent, const Fd& proc) {
    utsname names{};
    check(::uname(&names), "read the hostname");
    const auto id_of = [&](std::string_view kind) {
        return status_of(open_file(format("self/ns/{}", kind), O_PATH, 0, proc.get())).st_ino;
    };
    const auto open_mounts = [&] { return open_file("self/mountinfo", O_RDONLY, 0, proc.get()); };
    parent.send(Surroundings{names.nodename, names.domainname, {id_of("pid"), id_of("ipc"), id_of("uts")}},
                {open_file("/", O_PATH).get(), open_mounts().get(), open_mounts().get()});
}

int namespaces_for_monitor(const oci::Namespaces& namespaces) {
    int flags = namespaces.created & (CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS);
    const oci::JoinedNamespace* users = namespaces.joins(CLONE_NEWUSER);
    return users != nullptr && !container::is_own_namespace(*users) ? flags | CLONE_NEWUSER : flags;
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

// The steps of bringing a container into a VM, in order. `place` is none if the VM is another's.
class ContainerLaunch {
public:
    ContainerLaunch(const Subject& subject, const Launch& launch, const Creation& creation,
                    std::optional<NetworkPlace> place, const RestoreSource* origin = nullptr)
        : subject_(subject),
          launch_(launch),
          creation_(creation),
          place_(place),
          volumes_(spec_, !place),
          connections_(spec_.process, launch.descriptors, origin) {}

    // Returns once the stand-in has made the host's side of the mounts.
    void start_stand_in() {
        init_.emplace(host_side_, subject_.cgroup,
                      container::InitOptions{.no_pivot = creation_.no_pivot, .populate_dev = false},
                      [this](Channel& parent, const Fd& proc) -> int { become_stand_in(parent, proc); });
        creation_.on_first_process(process());
        init_->wait_for_mounts();
    }

    const Process& process() { return init_->child().process; }

    void connect(const GuestLink& link) { connections_.connect(link); }
    void run_hooks() const { init_->proceed(creation_.on_mounted()); }

    // After the hooks, which build a network step by step.
    void hand_over_duties(SpawnedMonitor* monitor) {
        vm::hand_over_duties(subject_, creation_, supervisor_, monitor, place_.value_or(NetworkPlace{}));
    }

    // The guest needs its interfaces before the container is made, for the sysctls that name them.
    void await_network(Timeout timeout) {
        const oci::Hooks& hooks = spec_.hooks;
        const bool is_bare = spec_.namespaces.creates(CLONE_NEWNET) && hooks.prestart.empty() &&
                             hooks.create_runtime.empty() && hooks.create_container.empty();
        Channel supervisor(std::move(supervisor_.network.first));
        if (!is_bare || creation_.policy) sync_network(supervisor, timeout);
    }

    void await_root() {
        Channel& stand_in = init_->child().channel;
        surroundings_ = stand_in.receive<Surroundings>();
        root_ = stand_in.take_fd();
        mounts_ = {stand_in.take_fd(), stand_in.take_fd()};
        volumes_.receive(stand_in);
        sockets_ = SocketRelay(spec_, root_);
    }

    protocol::CreateContainer add_exports(GuestLink& link) const {
        const fs::Authority authority = authority_of(spec_.process);
        link.ask_monitor(
            protocol::AddExport{subject_.id, authority},
            {root_.get(), export_sockets_.second.get(), mounts_.news.get(), mounts_.alarm.get()});
        std::vector<protocol::SharedFolder> folders = volumes_.share(link, subject_.id, authority);
        for (const Stage& each : creation_.stages) {
            const fs::StageFolders& stage = each.folders;
            std::vector<int> parts{stage.lower.get(), stage.upper.get(), stage.work.get(),
                                   stage.journal.get()};
            if (stage.git_index) parts.push_back(stage.git_index.get());
            const auto name =
                link.ask_monitor<std::string>(protocol::AddStage{subject_.id, stage.screen, stage.one_owner,
                                                                 stage.concealment, bool(stage.git_index)},
                                              parts);
            folders.push_back({each.destination, name, "/"});
        }
        return {.id = subject_.id,
                .seed = random_value<protocol::Seed>(),
                .config = config_for_guest(with_inherited_options(creation_.config, spec_), spec_).dump(),
                .hostname = surroundings_.hostname,
                .domainname = surroundings_.domainname,
                .seccomp_program = launch_.seccomp.program,
                .seccomp_flags = launch_.seccomp.flags,
                .new_keyring = launch_.new_keyring,
                .outlasts_sandbox = !place_ && is_in_podman_pod(spec_),
                .namespaces = surroundings_.namespaces,
                .folders = std::move(folders),
                .shared_memory = engines_shared_memory(spec_),
                .sockets = sockets_.bound(),
                .streams = connections_.streams.layout(),
                .adopts_ipc = joins_pinned_ipc(spec_.namespaces),
                .cpuset = place_ ? "" : spec_.resources.cpu.cpus};
    }

    void spawn(const GuestLink& link, protocol::CreateContainer request) {
        request.wall_time_ns = wall_time().count();
        connections_.spawn(link, protocol::Request(std::move(request)));
    }

    void resume(const GuestLink& link, const protocol::CreateContainer& fresh) {
        const std::string resources =
            resources_for_guest(Field(creation_.config)["linux"]["resources"].json()).dump();
        connections_.spawn(
            link, protocol::ResumeContainer{fresh.id, fresh.seed, wall_time().count(), resources,
                                            fresh.hostname, fresh.domainname, fresh.namespaces, fresh.sockets,
                                            fresh.machine, fresh.shares_host_loopback});
    }

    Pending finish() {
        if (connections_.guest.peer_revision() == 0)
            sockets_.start(subject_, launch_, creation_, process(),
                           (namespaces_for_monitor(spec_.namespaces) & CLONE_NEWUSER) != 0);
        protocol::await_ready(init_->child().channel);
        return {std::move(init_->child()), std::move(connections_.terminal.master)};
    }

private:
    [[noreturn]] void become_stand_in(Channel& parent, const Fd& proc) {
        report_surroundings(parent, proc);
        volumes_.offer(parent);
        const Fd exported_mounts = show_processes_to_podman(spec_, proc);
        // A member has nothing else on the host for its profile to bind.
        if (!place_) container::enter_apparmor_profile(spec_.process.apparmor_profile, proc);
        set_process_title(join(spec_.process.args, " "));
        stand_in(
            {connections_.guest, connections_.streams, connections_.terminal.slave,
             creation_.start_listener.get(), creation_.exit_file.get(), ooms_.get(),
             supervisor_.oom.first.get(), place_ && !place_->is_hosts ? supervisor_.network.first.get() : -1,
             export_sockets_.first.get(), exported_mounts.get(), !spec_.hooks.start_container.empty()},
            parent);
    }

    const Subject& subject_;
    const Launch& launch_;
    const Creation& creation_;
    const oci::Spec& spec_ = launch_.spec;
    const std::optional<NetworkPlace> place_;
    SupervisorSockets supervisor_;
    Volumes volumes_;
    GuestConnections connections_;
    const std::pair<Fd, Fd> export_sockets_ = make_socket_pair();
    const Fd ooms_ = open_file(oom_file, O_WRONLY | O_CREAT | O_APPEND, 0600, subject_.folder.get());
    const oci::Spec host_side_ = host_side_spec(spec_);
    std::optional<container::Init> init_;
    Surroundings surroundings_;
    Fd root_;
    fs::ChangeWatch::MountTable mounts_;
    SocketRelay sockets_;
};

}  // namespace

Pending launch_container(const MonitorPlan& plan, NetworkPlace place, const Subject& subject,
                         const Launch& launch, const Creation& creation) {
    SpawnedMonitor spawned = spawn_monitor(plan, subject.folder, subject.cgroup);
    Child& monitor = spawned.child;
    creation.on_helper(monitor.process);
    phases::end("monitor");

    const RestoreSource* origin = plan.origin ? &*plan.origin : nullptr;
    if (origin != nullptr) origin->fill_stages(creation.stages);
    ContainerLaunch steps(subject, launch, creation, place, origin);
    steps.start_stand_in();
    GuestLink link(std::move(monitor.channel), plan.settings.guest_timeout);
    with_guest(link, subject.folder, [&] {
        link.introduce({namespaces_for_monitor(launch.spec.namespaces)}, steps.process().pidfd());
        steps.connect(link);
    });
    steps.run_hooks();
    steps.hand_over_duties(&spawned);
    steps.await_root();
    with_guest(link, subject.folder, [&] {
        if (origin == nullptr) steps.await_network(link.timeout());
        protocol::CreateContainer request = steps.add_exports(link);
        request.machine =
            offer_for(launch.spec, plan.settings, plan.budget.size, size_allowed_to(steps.process().pid()));
        request.shares_host_loopback = place.is_hosts && !creation.policy && place.has_present_guest;
        if (origin != nullptr) origin->restore_files(link);
        link.await_guest();
        phases::end("await-guest");
        if (origin == nullptr) return steps.spawn(link, std::move(request));
        steps.resume(link, request);
        steps.await_network(link.timeout());
    });
    Pending pending = steps.finish();
    pending.monitor = std::move(monitor.process);
    return pending;
}

Pending launch_member(GuestLink link, const Subject& subject, const Launch& launch,
                      const Creation& creation) {
    ContainerLaunch steps(subject, launch, creation, std::nullopt);
    steps.start_stand_in();
    steps.run_hooks();
    steps.hand_over_duties(nullptr);
    steps.await_root();
    try {
        steps.connect(link);
        steps.spawn(link, steps.add_exports(link));
    } catch (const ChannelBroken& broken) {
        const std::string fault = read_fault(subject.folder);
        fail("the VM that it joins did not answer: {}", fault.empty() ? broken.what() : fault);
    }
    return steps.finish();
}

Pending launch_process(GuestLink link, const Subject& subject, const Process& first, const Launch& launch,
                       const Json& document) {
    const oci::Process process = oci::parse_process(Field(document, "process"));
    if (process.apparmor_profile != launch.spec.process.apparmor_profile &&
        !process.apparmor_profile.empty()) {
        fail("process.apparmorProfile: one profile confines a whole VM, so an exec cannot have another");
    }
    if (process.selinux_label != launch.spec.process.selinux_label && !process.selinux_label.empty())
        fail("process.selinuxLabel: one label confines a whole VM, so an exec cannot have another");
    if (!process.initial_cpus.empty() || !process.final_cpus.empty()) {
        fail("process.execCPUAffinity: the host's processors are not a VM's");
    }
    GuestConnections connections(process, launch.descriptors);
    const StandInPlan plan{connections.guest, connections.streams, connections.terminal.slave};
    Child child = container::join_container(first, subject.cgroup, {.oom_score_adj = process.oom_score_adj},
                                            [&](Channel& parent, const Fd&) -> int {
                                                set_process_title(join(process.args, " "));
                                                stand_in(plan, parent);
                                            });
    try {
        link.ask_monitor(protocol::GrantAuthority{subject.id, authority_of(process)});
        connections.connect(link);
        const protocol::ExecProcess request{subject.id, process_for_guest(document).dump(), launch.cgroups,
                                            connections.streams.layout()};
        connections.spawn(link, protocol::Request(request));
        protocol::await_ready(child.channel);
    } catch (...) {
        child.process.signal(SIGKILL);
        child.process.reap();
        throw;
    }
    return {std::move(child), std::move(connections.terminal.master)};
}

}  // namespace runcell::executor::vm
