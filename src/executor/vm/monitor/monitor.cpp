#include "executor/vm/monitor/monitor.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "base/acceptor.h"
#include "base/descriptor_limit.h"
#include "base/file.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "base/phases.h"
#include "base/socket.h"
#include "container/scheduling.h"
#include "container/selinux.h"
#include "executor/vm/broker/client.h"
#include "executor/vm/monitor/checkpoint_loading.h"
#include "executor/vm/monitor/devices.h"
#include "executor/vm/monitor/exports.h"
#include "executor/vm/monitor/network_channel.h"
#include "executor/vm/monitor/tmpfs_account.h"
#include "protocol/guest.h"
#include "protocol/monitor.h"
#include "sandbox/confinement.h"
#include "snapshot/template_image.h"
#include "vmm/qemu/machine.h"

namespace runcell::executor::vm {
namespace {

using namespace std::chrono_literals;

class Monitor {
public:
    // Acquires everything that it will need from the host.
    Monitor(const MonitorPlan& plan, const container::Cgroup& cgroup, const Fd& fault,
            const BudgetFile& budget, MonitorSockets sockets)
        : fault_(fault),
          origin_(plan.origin),
          grows_(plan.budget.size.grows),
          jail_(plan.budget.accelerator == Accelerator::kvm),
          descriptor_budget_(claim_descriptors(plan.budget.size.cpus)),
          broker_(std::move(sockets.broker)),
          devices_(loop_, jail_.take_own_descriptors(), descriptor_budget_),
          tmpfs_(loop_, cgroup, tmpfs_terms(plan, budget)),
          network_(loop_, std::move(sockets.network_orders), std::move(sockets.network_relay),
                   [this](Fd stream) {
                       devices_.vsock.connect(
                           std::move(stream), protocol::router_port,
                           encode(protocol::StreamHeader{protocol::StreamHeader::Kind::network_channel}));
                   }) {
        // Once there are threads, each doubling of the table of descriptors waits for an RCU grace period.
        duplicate(STDIN_FILENO, static_cast<int>(std::min<std::size_t>(descriptor_budget_, 4095)));
        devices_.fuse.charge_to(tmpfs_);
        devices_.files.use_broker(std::bind_front(&BrokerClient::open, &broker_));
        fs::ChangeWatch& changes = *devices_.files.changes();
        changes.open(plan.budget.watched_files());
        if (changes.group()) send_all(sockets.slow_to_close, "w", {changes.group().get()});
        const vmm::MachineConfig config = devices_.in_machine(
            plan.settings, plan.budget.size, [this](const std::string& reason) { end_in_fault(reason); });
        devices_.vsock.on_guest_ready = [this] {
            phases::end("boot");
            announce_guest();
        };
        exports_.on_first_removed = [this] { log_counts(); };
        exports_.on_member_removed = [this] { end_if_unused(); };
        devices_.vsock.on_guest_call = [this] { network_.open(); };
        if (plan.budget.accelerator == Accelerator::software) {
            machine_ = vmm::qemu::launch(config, loop_);
        } else {
            auto machine = make_kvm_machine(plan, config);
            kvm_machine_ = machine.get();
            // Any one keeps the VM, and the rest of the vCPUs go with it.
            send_all(sockets.slow_to_close, "k", {machine->descriptors().front()});
            machine_ = std::move(machine);
        }
        phases::end(plan.saved_machine || origin_ ? "restore" : "load");
    }

    void run(Channel creator, const Fd& listener, const oci::Process& process) {
        const std::optional<protocol::Owner> owner = creator.receive_unless_closed<protocol::Owner>();
        if (!owner) return;
        const Fd& stand_in = owner_ = creator.take_fd();
        phases::end("await-owner");
        jail_.enter(stand_in, owner->namespaces, process);
        phases::end("confine");

        owner_watch_ = loop_.watch(stand_in, EPOLLIN, [this](std::uint32_t) { end_if_unused(); });
        const auto calls = acceptor_.watch(
            listener, 0, [&](Fd caller) { add_client(Channel::for_serving(std::move(caller))); });
        add_client(std::move(creator));
        try {
            if (!origin_) machine_->start();
            loop_.run();
        } catch (const std::exception& error) {
            end_in_fault(error.what());
        }
    }

private:
    struct Client {
        Channel channel;
        EventLoop::Watch watch;
        bool awaits_guest = false, has_ports = false;
    };

    TmpfsAccount::Terms tmpfs_terms(const MonitorPlan& plan, const BudgetFile& budget) {
        return {.budget = budget,
                .pod_limit = plan.pod_memory_limit,
                .guest_ram_in_tmpfs = [this] { return machine_->ram_in_tmpfs(); },
                .connect_to_guest =
                    [this](Fd stream) { devices_.vsock.connect(std::move(stream), protocol::memory_port); }};
    }

    std::unique_ptr<vmm::kvm::Machine> make_kvm_machine(const MonitorPlan& plan,
                                                        const vmm::MachineConfig& config) {
        using vmm::kvm::Machine;
        if (plan.saved_machine) {
            vmm::kvm::SavedMachine saved = snapshot::load_template(plan.saved_machine, config.memory_bytes);
            if (plan.is_rehearsal)
                touches_.emplace(saved.memory.bytes().first(saved.memory_size), saved.origin.inherited);
            return std::make_unique<Machine>(config, loop_, std::move(saved));
        }
        if (!origin_) return std::make_unique<Machine>(config, loop_);
        vmm::kvm::SavedMachine saved = load_machine(*origin_, config.memory_bytes, fault_, pager_);
        // The folder would lead out of the jail. This process never returns to their owner.
        for (const Fd* held : {&origin_->image.folder(), &origin_->image.file()}) ::close(held->get());
        return std::make_unique<Machine>(config, loop_, std::move(saved));
    }

    void save(const Channel& client) {
        if (kvm_machine_ == nullptr || exports_.containers() != 1)
            fail("its VM has other containers, and a pod cannot be checkpointed");
        using Answer = std::optional<protocol::MachineState>;
        kvm_machine_->save([&](std::span<const std::byte> memory, const Extents& data, std::string state) {
            std::string files =
                devices_.fuse.save([&](const Fd& file) { client.send(Answer(), {file.get()}); });
            client.send(Answer({std::move(state), std::move(files), data, grows_ ? memory.size() : 0}));
            for (const Extent& run : data)
                send_all(client.socket(), {reinterpret_cast<const char*>(&memory[run.offset]), run.size});
        });
    }

    void restore_files(Channel& client) {
        devices_.fuse.restore(origin_.value().image.index().files, [&](const Fd& file) {
            client.send(Done{}, {file.get()});
            client.receive<Done>();
        });
        phases::end("files");
        machine_->start();
        client.send(Done{});
    }

    // The guest of an earlier release's checkpoint freezes its members when the first container ends.
    bool end_if_unused() {
        if (!wait_readable({owner_.get()}, 0ms)) return false;
        owner_watch_ = {};
        if (exports_.has_members() && (grows_ || !origin_)) return false;
        loop_.stop();
        return true;
    }

    void log_counts() const {
        log::info(format("file requests served: {}", devices_.fuse.count_requests()));
        if (pager_) log::info(pager_->summary());
    }

    void add_client(Channel channel) {
        const int key = channel.socket().get();
        EventLoop::Watch watch =
            loop_.watch(channel.socket(), EPOLLIN, [this, key](std::uint32_t) { serve(key); });
        clients_[key] = {std::move(channel), std::move(watch)};
    }

    void serve(int key) {
        Channel& client = clients_.at(key).channel;
        const Overloaded handle{
            [&](const protocol::ConnectToGuest&) {
                devices_.vsock.connect(client.take_fd(), protocol::init_port);
            },
            [&](const protocol::AwaitGuest&) {
                clients_.at(key).awaits_guest = true;
                if (devices_.vsock.guest_ready()) announce_guest();
            },
            [&](const protocol::AddExport& request) {
                exports_.add(request, client);
                client.send(Done{});
            },
            [&](const protocol::GrantAuthority& request) {
                exports_.grant(request);
                client.send(Done{});
            },
            [&](const protocol::ShareVolume& request) { client.send(exports_.share(request, client)); },
            [&](const protocol::AddStage& request) { client.send(exports_.add(request, client)); },
            [&](const protocol::AreYouThere&) {
                if (!end_if_unused()) client.send(Done{});
            },
            [&](const protocol::RelayToGuest& request) { client.send(relay(client, request.header)); },
            []<int Place>(const protocol::Retired<Place>&) {
                throw UnknownData(format("kind {} is retired", Place));
            },
            [&](const protocol::AttachPort& request) { attach_port(clients_.at(key), request); },
            [&](const protocol::DetachPort& request) {
                devices_.net.detach(request.tag);
                client.send(Done{});
            },
            [&](const protocol::SaveMachine&) { save(client); },
            [&](const protocol::RestoreFiles&) { restore_files(client); },
            [&](const protocol::ConnectToHeldGuest&) {
                devices_.vsock.connect(client.take_fd(), protocol::resume_port);
            },
            [&](const protocol::ListTouchedPages&) { client.send(touches_.value().so_far()); },
            [&](const protocol::AbortGuest& request) { end_in_fault(request.reason); }};
        try {
            std::visit(handle, client.receive<protocol::MonitorRequest>(1s));
        } catch (const UnknownData& cause) {
            client.refuse_unknown(cause);
        } catch (const ChannelBroken&) {
            remove_client(key);
        } catch (const std::exception& error) {
            client.send_failure(error.what());
            remove_client(key);
        }
    }

    void remove_client(int key) {
        // Its rules went with it, and the taps would now lead into the namespace's own stack.
        if (clients_.at(key).has_ports) end_in_fault("the process that connected the VM's network ended");
        clients_.erase(key);
    }

    // The client is told of a failure and kept, since the VM would end with it.
    void attach_port(Client& client, const protocol::AttachPort& request) try {
        using enum virtio::NetDevice::Framing;
        devices_.net.attach(request.tag, client.channel.take_fd(), request.offloads ? offloaded : plain);
        client.has_ports = true;
        client.channel.send(Done{});
    } catch (const SystemError& error) {
        client.channel.send_failure(error.what());
    }

    // Relays leave some descriptors for files and locks.
    bool relay(Channel& helper, const protocol::StreamHeader& header) try {
        Fd stream = helper.take_fd();
        if (devices_.vsock.connections() >= descriptor_budget_ - descriptor_budget_ / 8) return false;
        devices_.vsock.connect(std::move(stream), protocol::router_port, encode(header));
        return true;
    } catch (const SystemError&) {
        return false;  // There was no descriptor for it.
    }

    void announce_guest() {
        for (auto& [key, client] : clients_) {
            try {
                if (std::exchange(client.awaits_guest, false)) client.channel.send(phases::recorded());
            } catch (const ChannelBroken&) {
                // Its watch will remove it.
            }
        }
    }

    void end_in_fault(const std::string& reason) {
        loop_.stop();
        if (std::exchange(faulted_, true)) return;
        const std::string report = describe_fault(reason, *machine_);
        write_all(fault_.get(), report);
    }

    const Fd& fault_;
    const std::optional<RestoreSource>& origin_;
    const bool grows_;
    bool faulted_ = false;
    sandbox::MonitorJail jail_;
    EventLoop loop_;
    Acceptor acceptor_{loop_};
    Fd owner_;  // The first stand-in's pidfd.
    EventLoop::Watch owner_watch_;
    std::size_t descriptor_budget_;
    BrokerClient broker_;
    Devices devices_;
    TmpfsAccount tmpfs_;
    NetworkChannel network_;
    std::optional<snapshot::Pager> pager_;
    std::optional<vmm::kvm::TouchRecorder> touches_;
    std::unique_ptr<vmm::Machine> machine_;
    vmm::kvm::Machine* kvm_machine_ = nullptr;
    std::map<int, Client> clients_;
    Exports exports_{loop_, devices_.files, devices_.fuse, descriptor_budget_};
};

}  // namespace

SpawnedMonitor spawn_monitor(const MonitorPlan& plan, const Fd& state_folder, container::Cgroup& cgroup) {
    const Fd listener = listen_at(state_folder, protocol::monitor_socket);
    const Fd fault = open_file(protocol::fault_file, O_WRONLY | O_CREAT | O_EXCL, 0600, state_folder.get());
    const BudgetFile budget(state_folder, plan.budget.accelerator, plan.budget.size);
    budget.write(plan.budget);
    // SELinux checks each use of a descriptor anew once the monitor has its label.
    for (const Fd* used : {&fault, &budget.file()}) {
        if (*used) container::selinux::label_file(*used, plan.spec.mount_label);
    }
    MonitorSockets own, supervisors;
    for (const auto end : {&MonitorSockets::slow_to_close, &MonitorSockets::network_orders,
                           &MonitorSockets::network_relay, &MonitorSockets::broker})
        std::tie(own.*end, supervisors.*end) = make_socket_pair();
    Child monitor = spawn({.cgroup = cgroup.birth_folder()}, [&](Channel& creator) {
        phases::begin("monitor");
        log::leave_standard_error();
        try {
            cgroup.enter();
            container::reset_affinity();
            container::claim_privileged_limits({.oom_score_adj = plan.spec.process.oom_score_adj});
            check(::setsid(), "start a session");
            ::prctl(PR_SET_NAME, "runcell-monitor");
            replace_standard_streams(open_file("/dev/null", O_RDWR));
            close_all_except({creator.socket().get(), listener.get(), fault.get(), budget.file().get(),
                              log::descriptor(), plan.saved_machine.get(), own.slow_to_close.get(),
                              own.network_orders.get(), own.network_relay.get(), own.broker.get(),
                              plan.origin ? plan.origin->image.folder().get() : -1,
                              plan.origin ? plan.origin->image.file().get() : -1});
            // A guest's write must fail, not end the monitor.
            for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
            ::umask(0);
            Monitor running(plan, cgroup, fault, budget, std::move(own));
            running.run(Channel::for_serving(duplicate(creator.socket().get())), listener, plan.spec.process);
            // The kernel takes it apart quicker than destructors would. QEMU, though, must be waited for.
            if (plan.budget.accelerator == Accelerator::kvm) ::_exit(0);
            return 0;
        } catch (const std::exception& error) {
            write_all(fault.get(), error.what());
            return 1;
        }
    });
    return {std::move(monitor), std::move(supervisors)};
}

}  // namespace runcell::executor::vm
