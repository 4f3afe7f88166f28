#include "executor/vm/stand_in/stand_in.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>

#include "base/acceptor.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "base/signals.h"
#include "container/terminal.h"
#include "executor/exit_status.h"
#include "executor/vm/supervisor/network_watch.h"
#include "protocol/start.h"
#include "sandbox/confinement.h"

namespace runcell::executor::vm {
namespace {

using namespace std::chrono_literals;

constexpr ExitStatus vm_lost{255, true};

// Fires every so often, and at once if the host's clock is set.
void arm_clock_timer(const Fd& timer) {
    const itimerspec when{.it_value = {std::chrono::ceil<std::chrono::seconds>(wall_time() + 30s).count()}};
    if (::timerfd_settime(timer.get(), TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &when, nullptr) < 0 &&
        errno != ECANCELED) {
        throw SystemError(errno, "set a timer");
    }
}

// Tells the other end to finish its work, and waits until it has.
void dismiss(int socket) {
    if (socket >= 0 && ::shutdown(socket, SHUT_WR) == 0) wait_readable({socket}, 10s);
}

class StandIn {
public:
    StandIn(const StandInPlan& plan, Channel& parent)
        : plan_(plan),
          network_(Fd(plan.network_socket), 4096),
          signals_(catch_all_signals()),
          listener_(plan.start_listener),
          starter_(std::move(parent)) {}

    ExitStatus run() {
        std::vector<int> kept = plan_.streams.descriptors_in_use();
        kept.insert(kept.end(), {plan_.guest.socket().get(), signals_.get(), listener_.get(), plan_.exit_file,
                                 plan_.oom_file, plan_.oom_socket, plan_.export_socket, plan_.exported_mounts,
                                 plan_.network_socket, starter_.socket().get()});
        log::forget_file();
        close_all_except(kept);
        if (listener_) {
            clock_timer_ = Fd(check(::timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC), "make a timer"));
            arm_clock_timer(clock_timer_);
        }
        ::prctl(PR_SET_NAME, "runcell-standin");
        sandbox::confine_stand_in();

        starter_.send(protocol::Ready{});
        if (!starter_.receive_unless_closed<Done>()) return {1};
        if (listener_) starter_ = Channel();
        plan_.streams.start_output();
        while (!exit_) step();
        // A guest's connections can close before its monitor has learnt why, and written that down.
        if (exit_->lost && plan_.export_socket >= 0) wait_readable({plan_.export_socket}, 10s);
        if (oom_kills_ > 0) dismiss(plan_.oom_socket);
        dismiss(plan_.export_socket);
        return *exit_;
    }

    void report_failure(std::string_view reason) const { starter_.send_failure(reason); }

private:
    void step() {
        const int awaited = starting_ ? -1 : starter_.socket().get();
        switch (wait_readable({signals_.get(), plan_.guest.socket().get(), listener_.get(),
                               clock_timer_.get(), awaited})
                    .value_or(0)) {
        case 0:
            return relay_signal();
        case 1:
            return hear_guest();
        case 2:
            starter_ = Channel(accept_or_pause(listener_));
            if (starter_.socket()) listener_ = Fd();
            return;
        case 3:
            arm_clock_timer(clock_timer_);
            return tell_guest(protocol::CorrectClock{wall_time().count()});
        default:
            return start();
        }
    }

    void tell_guest(const protocol::Command& command) const {
        try {
            plan_.guest.send(command);
        } catch (const ChannelBroken&) {
            // What it said before it went is still to be read.
        }
    }

    void relay_signal() const {
        const int signal = next_signal(signals_);
        if (signal == SIGWINCH && plan_.terminal) return tell_guest(container::terminal_size(STDIN_FILENO));
        tell_guest(protocol::SignalProcess{signal});
    }

    void start() {
        const auto request = starter_.receive_unless_closed<protocol::Start>();
        if (!request || !pass_network_barrier()) {
            exit_ = {1};
            return;
        }
        termios settings{};
        if (plan_.terminal && ::tcgetattr(STDIN_FILENO, &settings) == 0) {
            tell_guest(container::terminal_size(STDIN_FILENO));
        }
        starting_ = true;
        tell_guest(protocol::StartProcess{plan_.guest_needs_state ? request->state : "",
                                          plan_.terminal && (settings.c_oflag & ONLCR) == 0});
        plan_.streams.start_input();
    }

    bool pass_network_barrier() try {
        if (network_.socket()) sync_network(network_, {});
        network_ = Channel();
        return true;
    } catch (const std::exception& error) {
        report_failure(error.what());
        return false;
    }

    void hear_guest() {
        const Overloaded handle{[&](const protocol::Started&) { end_start(); },
                                [&](const protocol::StartFailed& failure) {
                                    if (starting_) starter_.send_failure(failure.reason);
                                    end_start();
                                },
                                [&](const protocol::OutOfMemory&) { count_oom_kill(); },
                                [&](const protocol::Exited& exited) {
                                    end_start();
                                    plan_.streams.drain_output();
                                    exit_ = {exited.status};
                                }};
        try {
            std::visit(handle, plan_.guest.receive<protocol::Event>());
        } catch (const PeerFailed& refusal) {  // Of a command that the guest does not know.
            if (starting_) starter_.send_failure(refusal.what());
            end_start();
        } catch (const ChannelBroken&) {
            end_start();
            plan_.streams.drain_output();
            exit_ = vm_lost;
        }
    }

    void count_oom_kill() {
        constexpr int most_counted = 4096;
        if (plan_.oom_file < 0 || oom_kills_ == most_counted) return;
        if (::write(plan_.oom_file, "\n", 1) == 1) ++oom_kills_;
        // One that is not taken is as good as merged with those that wait.
        if (plan_.oom_socket >= 0) ::sendto(plan_.oom_socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0);
    }

    void end_start() {
        if (starting_) starter_ = Channel();
    }

    const StandInPlan& plan_;
    Channel network_;
    Fd signals_;
    Fd listener_;
    Fd clock_timer_;
    Channel starter_;  // At first, the creator.
    bool starting_ = false;
    int oom_kills_ = 0;
    std::optional<ExitStatus> exit_;
};

}  // namespace

void stand_in(const StandInPlan& plan, Channel& parent) {
    if (plan.terminal) container::adopt_terminal(plan.terminal);
    StandIn process(plan, parent);
    ExitStatus outcome = vm_lost;
    try {
        outcome = process.run();
    } catch (const std::exception& error) {
        process.report_failure(error.what());
    }
    if (plan.exit_file >= 0) write_exit_status(Fd(plan.exit_file), outcome);
    ::_exit(outcome.status);  // An input thread may be blocked for ever.
}

}  // namespace runcell::executor::vm
