#include "test/bench/sample.h"

#include <spawn.h>
#include <unistd.h>

#include <csignal>

#include "base/field.h"
#include "base/file.h"
#include "base/process.h"

namespace runcell::bench {
namespace {

using namespace std::chrono;

// Not base/process.h's fork, whose copy of this process would be charged to the subject.
Process launch(const Command& command, const std::string& folder, const Fd& input, const Fd& output) {
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
    for (int stream = 0; stream < 3; ++stream) {
        ::posix_spawn_file_actions_adddup2(&actions, (stream == 0 ? input : output).get(), stream);
    }
    std::vector<char*> argv;
    argv.reserve(command.size() + 1);
    for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
    argv.push_back(nullptr);
    pid_t pid = 0;
    const int error = ::posix_spawnp(&pid, argv[0], &actions, nullptr, argv.data(), environ);
    ::posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw SystemError(error, "run", command.front());
    return Process::open(pid).value();
}

class Timing {
public:
    Timing(const Subject& subject, milliseconds limit) : subject_(subject), deadline_(launched_ + limit) {}
    Timing(const Timing&) = delete;
    Timing& operator=(const Timing&) = delete;

    ~Timing() {
        for (const Process& process : running_) process.signal(SIGKILL);
    }

    Json run() {
        write_all(input_.write.get(), subject_.input);
        for (const Step& step : subject_.steps) {
            for (const Command& command : step.commands)
                running_.push_back(launch(command, subject_.folder, input_.read, output_.write));
            if (!step.pid_file.empty()) {
                if (const auto orphan = Process::open(std::stoi(read_file(step.pid_file))))
                    orphan->wait_for_exit();
            }
            for (; !running_.empty(); running_.pop_back()) await(running_.back());
            if (!step.metric.empty()) times_[step.metric] = milliseconds_of(steady_clock::now() - launched_);
        }
        if (next_marker_ < subject_.markers.size()) {
            fail("it never printed \"{}\": {}", subject_.markers[next_marker_].text, tail());
        }
        if (!subject_.total.empty()) times_[subject_.total] = milliseconds_of(last_marker_ - first_marker_);
        for (const std::string& line : split(subject_.times_itself ? text_ : "", '\n')) {
            const std::vector<std::string> sides = split(line.substr(1), '=');
            times_[sides.at(0)] = Json::number(sides.at(1));
        }
        return times_;
    }

private:
    void await(const Process& process) {
        for (;;) {
            const auto ready = wait_readable({output_.read.get(), process.pidfd().get()},
                                             ceil<milliseconds>(deadline_ - steady_clock::now()));
            if (!ready) fail("it did not end in time: {}", tail());
            if (ready == 1) break;
            read_output();
        }
        if (const int status = process.reap(); status != 0)
            fail("it exited with status {}: {}", status, tail());
    }

    void read_output() {
        char buffer[4096];
        text_.append(buffer, read_some(output_.read.get(), buffer));
        const auto now = steady_clock::now();
        for (; next_marker_ < subject_.markers.size(); ++next_marker_) {
            const Marker& marker = subject_.markers[next_marker_];
            if (text_.find(marker.text) == std::string::npos) return;
            if (!marker.metric.empty()) times_[marker.metric] = milliseconds_of(now - last_marker_);
            if (next_marker_ == 0) first_marker_ = now;
            last_marker_ = now;
        }
    }

    std::string tail() const {
        return printable(text_.substr(text_.size() - std::min<std::size_t>(text_.size(), 400)));
    }

    const Subject& subject_;
    Pipe input_ = make_pipe(), output_ = make_pipe();
    std::vector<Process> running_;
    std::string text_;
    std::size_t next_marker_ = 0;
    Json times_ = Json::object();
    steady_clock::time_point launched_ = steady_clock::now(), first_marker_, last_marker_ = launched_,
                             deadline_;
};

void add_from_log(Json& sample, const std::string& log) {
    for (const std::string& line : split(read_file(log), '\n')) {
        const auto message = Field(Json::parse(line))["msg"].as<std::string>();
        for (const std::string_view counted : {"file requests served: ", "pages brought in: "}) {
            if (!message.starts_with(counted)) continue;
            for (const std::string& count : split(message.substr(counted.size()), ' '))
                sample["counts"][split(count, '=').at(0)] = Json::number(split(count, '=').at(1));
        }
        if (!message.starts_with("phases of ")) continue;
        for (const std::string& phase : split(message.substr(message.find(':') + 1), ' ')) {
            const std::vector<std::string> sides = split(phase, '=');
            const std::vector<std::string> span = split(sides.at(1), '+');
            sample["phases"][sides[0]] = Json::array({Json::number(span.at(0)), Json::number(span.at(1))});
        }
    }
}

}  // namespace

Json take_sample(const Subject& subject, milliseconds limit) {
    Json sample = Json::object({{"subject", subject.name}});
    try {
        if (!subject.log.empty()) open_file(subject.log, O_WRONLY | O_CREAT | O_TRUNC, 0600);
        sample["ms"] = Timing(subject, limit).run();
        if (!subject.log.empty()) add_from_log(sample, subject.log);
    } catch (const std::exception& error) {
        subject.recover();
        return Json::object({{"subject", subject.name}, {"failure", error.what()}});
    }
    return sample;
}

Json milliseconds_of(nanoseconds time) {
    return Json::number(format("{:.3f}", duration<double, std::milli>(time).count()));
}

void run_or_throw(const Command& command) {
    within(join(command, " "), [&] { return Timing({.steps = {{{command}}}}, 10min).run(); });
}

}  // namespace runcell::bench
