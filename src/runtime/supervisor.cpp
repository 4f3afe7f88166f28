#include "runtime/supervisor.h"

#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "base/background.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/timer.h"
#include "container/cgroup/systemd.h"
#include "runtime/container.h"
#include "runtime/exit_recorder.h"
#include "runtime/vm_holder.h"
#include "stage/completing.h"

namespace runcell::runtime {
namespace {

using namespace std::chrono_literals;
using protocol::SupervisorOrder;

constexpr const char* busy_fifo =
    "supervisor";  // It is open for writing until the supervisor's work is done.

class SupervisorProcess {
public:
    SupervisorProcess(const Supervision& plan, Channel& creator, const Process& command)
        : plan_(plan), creator_(creator), command_(plan.ends_with_command ? command.pidfd().get() : -1) {}

    [[noreturn]] void run() {
        if (plan_.run) sync_record();
        Json record = plan_.run ? plan_.run->record() : Json();
        const bool whole = attend(record);
        if (plan_.ends_with_command && (!whole || wait_readable({command_}, 0ms))) remove_orphan();
        if (plan_.run) {
            record["status"] = whole ? "completed" : "interrupted";
            stage::complete_with_changes(record, *plan_.run);
        }
        if (duties_ || exit_file_) await_exit();  // It may have been created all the same.

        std::optional<Process> survivor = duties_ ? duties_->survivor() : std::nullopt;
        if (survivor) serve_members(std::move(*survivor));

        Fd slow_to_close = duties_ ? duties_->finish() : Fd();
        duties_.reset();
        if (survivor || (whole && is_vm_holder(plan_.id))) {
            slow_to_close = Fd();
            remove_holder();
        }
        const sched_param none{};
        ::sched_setscheduler(0, SCHED_BATCH,
                             &none);  // The rest should not push aside a command that is ending.
        // The record's lock goes before anyone is told.
        close_all_except({slow_to_close.get(), busy_.get(), creator_.socket().get()});
        close_all_except({slow_to_close.get()});
        ::_exit(0);
    }

private:
    void sync_record() const {
        plan_.run->make_durable();
        try {
            creator_.send(Done{});
        } catch (const ChannelBroken&) {
            // The command has been killed, and what it left must still be seen to.
        }
    }

    // Says whether the command was there to the end.
    bool attend(Json& record) try {
        const std::optional<protocol::Readiness> ready = hear_creator();
        if (!ready) return false;
        if (!plan_.run && !plan_.timeout) return true;
        Container container(plan_.settings, plan_.id);
        if (plan_.timeout) deadline_.fire_after(*plan_.timeout);
        const std::size_t cause = serve_until({first_.pidfd().get(), deadline_.fd().get(), command_});
        if (cause == 1) container.note_deadline();
        if (cause != 0) kill(container);
        await_exit();
        if (plan_.run) {
            records::add_readiness(record, *ready);
            const std::optional<executor::ExitStatus> exit = container.await_exit();
            records::add_ending(record, {container.executor(), container.subject(), exit,
                                         exit ? container.status_after_deadline(exit->status) : 0});
        }
        return cause != 2;
    } catch (const std::runtime_error& error) {
        record["outcome"]["kind"] = "failed";
        record["outcome"]["error"] = printable(error.what());
        record["times"]["ended"] = format_time(wall_time());
        return true;
    }

    std::optional<protocol::Readiness> hear_creator() {
        for (;;) {
            serve_until({creator_.socket().get(), -1, -1});
            const auto order = creator_.receive_unless_closed<SupervisorOrder>();
            if (!order) return std::nullopt;
            if (const auto* ready = std::get_if<protocol::Readiness>(&*order)) return *ready;
            if (const auto* first = std::get_if<protocol::FirstProcess>(&*order)) {
                first_ = Process(first->pid, creator_.take_fd());
                if (plan_.records_exit) exit_file_ = creator_.take_fd();
            } else {
                take_up_duties(std::get<protocol::TakeUpDuties>(*order));
            }
        }
    }

    void take_up_duties(const protocol::TakeUpDuties& order) {
        folder_ = creator_.take_fd();
        busy_ = creator_.take_fd();
        take_cgroup(Json::parse(order.cgroup));
        const auto await_readable = [this](const Fd& fd) {
            if (wait_readable({first_.pidfd().get(), deadline_.fd().get(), command_, fd.get()}) != 3)
                throw ChannelBroken("the container is ending");
        };
        duties_ = plan_.launcher.take_up_duties({loop_,
                                                 {plan_.id, folder_, cgroup_, plan_.spec.annotations},
                                                 plan_.spec,
                                                 plan_.settings.policy,
                                                 first_,
                                                 [this] { return creator_.take_fd(); },
                                                 await_readable});
    }

    // Does the duties until one of these is readable, and says which.
    std::size_t serve_until(const std::array<int, 3>& ends) {
        for (;; loop_.run_once(0ms)) {
            const std::size_t ready = wait_readable({ends[0], ends[1], ends[2], loop_.fd().get()}).value();
            if (ready < ends.size()) return ready;
        }
    }

    void kill(Container& container) const try {
        container.kill(SIGKILL, false);
    } catch (const std::runtime_error&) {
        first_.signal(SIGKILL);
    }

    void await_exit() {
        serve_until({first_.pidfd().get(), -1, -1});
        if (exit_file_) record_exit(first_, std::exchange(exit_file_, Fd()));
    }

    // The container is over as far as anyone who waits for this process can tell.
    void serve_members(Process survivor) {
        for (const int held : plan_.run ? plan_.run->descriptors() : std::vector<int>()) ::close(held);
        busy_ = Fd();
        creator_ = Channel();
        deadline_.stop();
        command_ = -1;
        first_ = std::move(survivor);
        while (wait_readable({first_.pidfd().get(), loop_.fd().get()}) == 1) {
            // The VM's cgroup changes when the container is deleted.
            if (const Fd state = open_if_exists("state.json", O_RDONLY, folder_.get()))
                take_cgroup(StoredState::from_json(Json::parse(read_to_end(state.get()))).cgroup);
            loop_.run_once(0ms);
        }
    }

    void take_cgroup(const Json& recorded) {
        cgroup_ = container::Cgroup::from_json(Field(recorded), cgroup::systemd_driver());
    }

    void remove_orphan() {
        if (duties_) {
            first_.signal(SIGKILL);
            await_exit();
            if (!duties_->survivor()) {
                duties_->finish();  // Before Linux 6.12.2, a thread of KVM's is in the cgroup until the
                                    // result is closed.
                duties_.reset();
            }
        }
        remove_own(plan_.id);
    }

    void remove_holder() {
        { const StateFolder::Lock delete_has_finished(folder_); }
        remove_own(is_vm_holder(plan_.id) ? plan_.id : vm_holder_of(ProcessMark::of(::getpid())));
    }

    // The id may have been another container's all along.
    void remove_own(const std::string& id) try {
        Container container(plan_.settings, id);
        const std::optional<ProcessMark>& supervisor = container.stored().supervisor;
        if (supervisor && supervisor->pid == ::getpid()) container.destroy(true);
    } catch (const NoSuchContainer&) {
        remove_debris(plan_.settings, id);
    }

    const Supervision& plan_;
    Channel& creator_;
    int command_;  // Its pidfd, if its end is the container's.
    EventLoop loop_;
    EventLoop unserved_;  // So that the deadline stays readable once it has passed.
    Timer deadline_{unserved_, [] {}};
    Process first_;
    Fd exit_file_, folder_, busy_;
    container::Cgroup cgroup_;
    std::unique_ptr<executor::Duties> duties_;
};

Child spawn_supervisor(const Supervision& plan) {
    const Process command = Process::open(::getpid()).value();
    return spawn({}, [&](Channel& creator) -> int {
        std::vector<int> kept = plan.run ? plan.run->descriptors() : std::vector<int>();
        kept.insert(kept.end(), {creator.socket().get(), command.pidfd().get(),
                                 plan.launcher.has_duties() ? log::descriptor() : -1});
        go_into_background("runcell-watcher", kept);
        SupervisorProcess(plan, creator, command).run();
    });
}

}  // namespace

Supervisor::Supervisor(const Supervision& plan) : records_exit_(plan.records_exit) {
    child_ = spawn_supervisor(plan);
}

void Supervisor::introduce(const Process& first, const Fd& exit_file) const {
    std::vector<int> descriptors{first.pidfd().get()};
    if (records_exit_) descriptors.push_back(exit_file.get());
    child_.channel.send(SupervisorOrder(protocol::FirstProcess{first.pid()}), descriptors);
}

void Supervisor::hand_duties(const executor::Subject& subject, std::vector<int> descriptors) {
    check(::mkfifoat(subject.folder.get(), busy_fifo, 0600), "make", busy_fifo);
    const Fd busy = open_file(busy_fifo, O_RDWR, 0, subject.folder.get());
    descriptors.insert(descriptors.begin(), {subject.folder.get(), busy.get()});
    child_.channel.send(SupervisorOrder(protocol::TakeUpDuties{subject.cgroup.to_json().dump()}),
                        descriptors);
    has_duties_ = true;
}

void Supervisor::hand_over(const protocol::Readiness& ready) const {
    child_.channel.send(SupervisorOrder(ready));
}

void Supervisor::await_end_of_work() {
    char unread[256];
    for (std::vector<Fd> none; receive_some(child_.channel.socket(), unread, none) > 0;) {
    }
    if (!has_duties_) child_.process.reap();
}

void await_end_of_work(const Process& supervisor, const Fd& state_folder) {
    const Fd busy = open_if_exists(busy_fifo, O_RDONLY | O_NONBLOCK, state_folder.get());
    // A FIFO whose writer left before it was opened never polls as hung up.
    if (char byte = 0; busy && ::read(busy.get(), &byte, 1) == 0) return;
    wait_readable({supervisor.pidfd().get(), busy.get()}, 10s);
}

}  // namespace runcell::runtime
