#include "guest/task.h"

#include <csignal>

#include "base/file.h"
#include "base/overloaded.h"
#include "container/terminal.h"
#include "guest/system.h"
#include "protocol/start.h"

namespace runcell::guest {

Task::Task(EventLoop& loop, std::shared_ptr<Container> owner, const std::vector<protocol::Stream>& streams,
           bool terminal, const Spawn& spawn)
    : loop_(loop),
      container_(std::move(owner)),
      streams_(loop, streams, terminal),
      child_(spawn(streams_.descriptors())) {
    streams_.close_process_ends();
    try {
        protocol::await_ready(child_.channel);
        // The machine is usually taken away as soon as the process ends, so it need not unmount first.
        mounts_ = open_file(format("/proc/{}/ns/mnt", child_.process.pid()), O_RDONLY);
        if (terminal) streams_.use_terminal(child_.channel.take_fd());
        child_.channel.send(Done{});
    } catch (...) {
        child_.process.signal(SIGKILL);
        child_.process.reap();
        throw;
    }
}

void Task::serve(Channel host, std::function<void()> on_done) {
    host_ = std::move(host);
    on_done_ = std::move(on_done);
    streams_.on_relay_done = [this] { end_if_done(); };
    command_watch_ = loop_.watch(host_.socket(), EPOLLIN, [this](std::uint32_t) { obey(); });
    exit_watch_ = loop_.watch(child_.process.pidfd(), EPOLLIN, [this](std::uint32_t) { report_exit(); });
}

void Task::tell(const protocol::Event& event) {
    try {
        if (host_.socket()) host_.send(event);
    } catch (const std::exception&) {
        // The stand-in is gone, which obey() is about to find out.
    }
}

void Task::obey() {
    try {
        const auto resize = [&](const oci::ConsoleSize& size) {
            if (streams_.terminal()) container::resize_terminal(streams_.terminal(), size);
        };
        std::visit(
            Overloaded{[&](const protocol::StartProcess& command) { start(command); },
                       [&](const protocol::SignalProcess& command) {
                           expire_cached_files();  // It may mean that there is a new file to read.
                           child_.process.signal(command.signal);
                       },
                       [](const protocol::CorrectClock& command) { correct_clock(command.wall_time_ns); },
                       resize},
            host_.receive<protocol::Command>());
    } catch (const UnknownData& cause) {
        host_.refuse_unknown(cause);
    } catch (const std::exception&) {
        hang_up();
    }
}

void Task::hang_up() {
    child_.process.signal(SIGKILL);
    command_watch_ = {};
    host_ = Channel();
    end_if_done();
}

protocol::Held Task::hold() const {
    if (child_.process.wait_for_exit(std::chrono::milliseconds(0)) || starting_)
        fail("container not running");
    return streams_.describe();
}

void Task::resume(Channel host) {
    resumed_ = true;
    streams_.detach();
    command_watch_ = {};
    host_ = std::move(host);
    command_watch_ = loop_.watch(host_.socket(), EPOLLIN, [this](std::uint32_t) { obey(); });
}

void Task::start(const protocol::StartProcess& command) {
    try {
        if (command.plain_newlines) container::keep_plain_newlines(streams_.terminal());
        if (resumed_) {
            container_->cgroup().thaw();
            return tell(protocol::Started{});
        }
        child_.channel.send(protocol::Start{command.state});
    } catch (const std::exception& error) {
        return tell(protocol::StartFailed{error.what()});
    }
    starting_ = true;
    start_watch_ = loop_.watch(child_.channel.socket(), EPOLLIN, [this](std::uint32_t) { report_start(); });
}

void Task::report_start() {
    starting_ = false;
    start_watch_ = {};
    try {
        child_.channel.receive_unless_closed<Done>();
        tell(protocol::Started{});
    } catch (const std::exception& error) {
        tell(protocol::StartFailed{error.what()});
    }
}

void Task::report_exit() {
    if (starting_) report_start();
    exit_watch_ = {};
    exited_ = true;
    const int status = child_.process.reap();
    if (status == 128 + SIGKILL) container_->look_for_oom();
    container_->note_exit(child_.process);
    streams_.finish();
    tell(protocol::Exited{static_cast<std::uint8_t>(status)});
    end_if_done();
}

void Task::end_if_done() {
    if (exited_ && !host_.socket() && streams_.idle()) std::exchange(on_done_, nullptr)();
}

}  // namespace runcell::guest
